//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
)

// listenHTTP opens an HTTP port in the clear, and one with TLS.
func listenHTTP(r *reactor.Reactor, secure *tls.Config, books *ledger) (doors []door, err error) {
	for _, config := range []*tls.Config{nil, secure} {
		c, err := r.Listen("tcp", "127.0.0.1:0", http1.Config{TLS: config}.Protocol(http1.Std(books)))
		if err != nil {
			return nil, err
		}
		doors = append(doors, door{"tcp", c.Addr().String(), config != nil})
	}
	return doors, nil
}

// ServeHTTP checks the body that follows from the tag and the size in the path, and echoes it as it comes.
func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var h head
	if _, err := fmt.Sscanf(r.URL.Path, "/%d/%d", &h.tag, &h.size); err != nil {
		<-r.Context().Done() // It reads nothing until its client gives up.
		return
	}
	piece := make([]byte, min(h.size, 32<<10))
	for at := 0; at < h.size; at += len(piece) {
		piece = piece[:min(len(piece), h.size-at)]
		if _, err := io.ReadFull(r.Body, piece); err != nil || l.check(h.checkBody(piece, at)) != nil {
			return
		}
		_, _ = w.Write(piece) // If this fails, so does the next read.
	}
	w.Header().Set(http.TrailerPrefix+"Tag", fmt.Sprint(h.tag))
}

// multiplexed runs many streams on each of a few HTTP/2 connections. Some stall, some are cancelled, and every other
// connection is reset under its streams. Meanwhile other clients flood the server with resets.
func (s *soak) multiplexed() {
	const conns, streams, duration = 8, 24, 2 * time.Second
	var all sync.WaitGroup
	for i := range conns {
		all.Go(func() { s.shareConnection(s.server.Web[i%2], streams, duration, i%4 >= 2) })
	}
	for range 5 {
		began := time.Now()
		s.check(s.floodResets())
		s.within("refusing a flood of HTTP/2 resets", time.Since(began), 500*time.Millisecond)
	}
	all.Wait()
}

func (s *soak) shareConnection(d door, streams int, duration time.Duration, cut bool) {
	socket, err := net.Dial(d.Network, d.Addr)
	if !s.check(err) {
		return
	}
	defer socket.Close()
	number := s.dialed.Add(1)
	transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: s.trust.Clone(),
		DialContext: func(context.Context, string, string) (net.Conn, error) { return socket, nil }}
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	scheme := map[bool]string{false: "http", true: "https"}[d.TLS]
	conn, err := transport.NewClientConn(context.Background(), scheme, d.Addr)
	if !s.check(err) {
		return
	}
	defer conn.Close()

	running, stop := context.WithTimeout(context.Background(), duration)
	defer stop()
	if cut {
		context.AfterFunc(running, func() {
			_ = socket.(*net.TCPConn).SetLinger(0)
			_ = socket.Close()
		})
	}
	var all sync.WaitGroup
	for stream := range uint64(streams) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(number, stream))
			for tag := number<<32 | stream<<24; running.Err() == nil; tag++ {
				h := head{tag: tag, size: random.IntN(1 << random.IntN(22))}
				err := s.echoStream(conn, scheme+"://"+d.Addr, h, random.IntN(12))
				if !cut || running.Err() == nil {
					s.check(err)
				}
			}
		})
	}
	all.Wait()
}

// echoStream makes one request. The first few kinds of mishap are a stall or a cancellation, and the rest are none.
func (s *soak) echoStream(conn *http.ClientConn, base string, h head, mishap int) error {
	const unread, halfRead, slowlyRead = 0, 1, 2
	path, patience := fmt.Sprintf("/%d/%d", h.tag, h.size), stuckAfter
	if mishap == unread {
		path, patience = "/", 20*time.Millisecond
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, base+path, bytes.NewReader(h.appendBody(nil, 0, h.size)))
	if err != nil {
		return err
	}
	res, err := conn.RoundTrip(req)
	if mishap == unread && errors.Is(err, context.DeadlineExceeded) {
		return nil
	} else if err != nil {
		return err
	}
	defer res.Body.Close()

	body := make([]byte, h.size)
	switch mishap {
	case halfRead:
		body = body[:h.size/2]
	case slowlyRead:
		time.Sleep(50 * time.Millisecond)
	}
	if _, err := io.ReadFull(res.Body, body); err != nil {
		return err
	}
	if mishap != halfRead {
		if extra, err := io.Copy(io.Discard, res.Body); err != nil || extra > 0 || res.Trailer.Get("Tag") != fmt.Sprint(h.tag) {
			return errors.Join(err, fmt.Errorf("response %#x ends with %d more bytes and the trailer %v", h.tag, extra, res.Trailer))
		}
	}
	s.replies.Add(1)
	s.checked.Add(int64(len(body)))
	return h.checkBody(body, 0)
}

// floodResets opens and resets streams, and requires GOAWAY with ENHANCE_YOUR_CALM.
func (s *soak) floodResets() error {
	conn, err := net.Dial("tcp", s.server.Web[0].Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	flood := bytes.NewBufferString(http2.ClientPreface)
	frames := http2.NewFramer(flood, conn)
	_ = frames.WriteSettings() // A Buffer cannot fail.
	for id := uint32(1); id < 20_000; id += 2 {
		const getRoot = "\x82\x86\x84"
		_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte(getRoot), EndStream: true, EndHeaders: true})
		_ = frames.WriteRSTStream(id, http2.ErrCodeCancel)
	}
	if err = conn.SetDeadline(time.Now().Add(stuckAfter)); err == nil {
		_, err = flood.WriteTo(conn)
	}
	for err == nil {
		var frame http2.Frame
		frame, err = frames.ReadFrame()
		if goAway, ok := frame.(*http2.GoAwayFrame); ok && goAway.ErrCode == http2.ErrCodeEnhanceYourCalm {
			return nil
		}
	}
	return fmt.Errorf("a flood of resets was not refused: %w", err)
}
