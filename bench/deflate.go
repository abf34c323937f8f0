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
