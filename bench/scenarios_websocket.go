package main

import (
	"bufio"
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/bench/load"
)

// documents is how many different messages a compression scenario sends, so that the CPU cannot
// learn a compressor's branches by heart.
const documents = 16

func compressionScenarios() []scenario {
	ownRelay := ours("bench/servers/websocket").as("wharf", "-variant", "wharf", "-compress")
	echoes := append(list(ours("examples/wsecho")), with(list(gws, gorilla, coder), "-compress")...)
	relays := with(append(list(ownRelay), with(list(gws, gorilla, coder.slow()), "-compress")...), "-broadcast")
	var set []scenario
	for _, kB := range []int{1, 10, 100} {
		set = append(set, scenario{name: fmt.Sprintf("deflate/echo-%dkB", kB), title: fmt.Sprintf("compressed WebSocket echo, %d kB", kB),
			about: fmt.Sprintf("64 connections × %d kB of JSON", kB), servers: echoes, drive: compressedEcho(64, kB*1000),
			target: "1.2× the best peer"})
	}
	return append(set,
		scenario{name: "deflate/broadcast", title: "compressed WebSocket broadcast, in bursts",
			about: "bursts of 16 × 1 kB of JSON to 10,000 members, one call a message", servers: relays,
			drive: compressedFanout(10000, 1000, documents), unit: "delivery", target: "2× the best peer"},
		scenario{name: "deflate/broadcast-1", title: "compressed WebSocket broadcast, one at a time",
			about: "1 kB of JSON to 10,000 members, the next when all have it", servers: relays,
			drive: compressedFanout(10000, 1000, 1), unit: "delivery", target: "2× the best peer"},
		scenario{name: "deflate/idle", title: "idle compressed WebSockets",
			about: "10,000 idle WebSockets, after 1 kB of compressed JSON each way", once: true, servers: echoes,
			drive: compressedIdle(10000, 1000), judged: []string{perConn}, target: "under 1 kB"})
}

func compressedEcho(n, size int) driver {
	return func(t *trial) error {
		shapes, err := compressedShapes(t.target, size, documents)
		for _, s := range shapes {
			err = errors.Join(err, t.clients.Open(n/len(shapes), s))
		}
		if err != nil {
			return err
		}
		return t.warmed(0, load.Shape{}, t.clients.PingPong)
	}
}

// compressedFanout has the members greet with a ping, since a message would go to all.
func compressedFanout(n, size, burst int) driver {
	return func(t *trial) error {
		shapes, err := compressedShapes(t.target, size, burst)
		if err != nil {
			return err
		}
		all := load.Shape{Units: float64(burst)}
		for _, s := range shapes {
			all.Request, all.Reply = append(all.Request, s.Request...), append(all.Reply, s.Reply...)
		}
		join := load.Shape{Hello: shapes[0].Hello, Request: ws.MustCompileFrame(ws.MaskFrame(ws.NewPingFrame(nil))), Reply: ws.CompiledPong}
		return fanout(n, join, all, 1)(t)
	}
}

func compressedIdle(n, size int) driver {
	return func(t *trial) error {
		shapes, err := compressedShapes(t.target, size, 1)
		if err != nil {
			return err
		}
		return idle(n, shapes[0])(t)
	}
}

// compressedShapes makes n messages of JSON. Every server compresses in its own way, so each is
// sent once, and the reply is checked by inflating it. From then on the same bytes are due.
func compressedShapes(target load.Target, size, n int) (shapes []load.Shape, err error) {
	hello := load.WebSocket(nil).Hello
	hello.Send = strings.TrimSuffix(hello.Send, "\r\n") + "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n\r\n"
	conn, err := net.Dial(target.Network, target.Addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	in := bufio.NewReader(conn)
	if err = conn.SetDeadline(time.Now().Add(10 * time.Second)); err == nil {
		_, err = io.WriteString(conn, hello.Send)
	}
	if err == nil {
		_, err = http.ReadResponse(in, nil)
	}
	for seed := 0; seed < n && err == nil; seed++ {
		doc := jsonDocument(size, uint64(seed))
		s := load.Shape{Hello: hello, Request: compressedFrame(doc), Units: 1}
		if _, err = conn.Write(s.Request); err == nil {
			s.Reply, err = readCompressed(in, doc)
		}
		shapes = append(shapes, s)
	}
	return shapes, err
}

const flushMark = "\x00\x00\xff\xff" // a compressed message leaves it off its end

// compressedFrame compresses as a browser does, at the default level.
func compressedFrame(doc []byte) []byte {
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.DefaultCompression) // nothing here can fail
	_, _ = w.Write(doc)
	_ = w.Flush()
	f := ws.NewTextFrame(bytes.TrimSuffix(packed.Bytes(), []byte(flushMark)))
	f.Header.Rsv = ws.Rsv(true, false, false)
	return ws.MustCompileFrame(ws.MaskFrame(f))
}

// readCompressed returns the frames of one message, if it is doc in less than half its size.
func readCompressed(in io.Reader, doc []byte) ([]byte, error) {
	var frames, payload bytes.Buffer
	in = io.TeeReader(in, &frames)
	for last := false; !last; {
		h, err := ws.ReadHeader(in)
		if err == nil {
			_, err = io.CopyN(&payload, in, h.Length)
		}
		if err != nil {
			return nil, err
		}
		last = h.Fin
	}
	packed := payload.Bytes()
	got, err := io.ReadAll(flate.NewReader(bytes.NewReader(slices.Concat(packed, []byte(flushMark+"\x01"+flushMark)))))
	if err != nil || !bytes.Equal(got, doc) || len(packed) > len(doc)/2 {
		return nil, fmt.Errorf("%w: %d bytes that are not our %d, compressed", load.ErrWrongBytes, len(packed), len(doc))
	}
	return frames.Bytes(), nil
}

// jsonDocument returns an array of records, padded to size. It compresses to between a third and a fifth.
func jsonDocument(size int, seed uint64) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	words := strings.Fields("anchor berth cargo crane harbour north pending pilot shipped tide")
	word := func() string { return words[random.IntN(len(words))] }
	doc := []byte("[")
	for {
		record := fmt.Sprintf(`{"id":%d,"name":"%s %s","price":%.2f,"active":%t,"tags":["%s","%s"],"time":"%s"},`,
			random.IntN(1e6), word(), word(), 1000*random.Float64(), random.IntN(2) == 0, word(), word(),
			time.Unix(1.7e9+random.Int64N(3e6), 0).UTC().Format(time.RFC3339))
		if len(doc)+len(record) > size {
			doc[len(doc)-1] = ']'
			return append(doc, bytes.Repeat([]byte(" "), size-len(doc))...)
		}
		doc = append(doc, record...)
	}
}
