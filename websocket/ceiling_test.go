package websocket_test

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

// expectBuffered waits until the memory that the server counts is within a range.
func (s server) expectBuffered(t *testing.T, least, most int64) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		held := s.Reactor.Stats().Buffered
		assert.GreaterOrEqual(t, held, least)
		assert.LessOrEqual(t, held, most)
	}, patience, time.Millisecond)
}

func TestMemoryHeldForAPeerIsCountedAndGivenBack(t *testing.T) {
	const size = 500_000
	proceed := make(chan struct{})
	s := setup{
		onMessage: func(*websocket.Conn, websocket.Kind, []byte) error { <-proceed; return nil },
		onStream: func(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
			_, err := io.Copy(io.Discard, msg)
			return err
		},
	}.serve(t, &websocket.Upgrader{Compress: true})
	c := s.connect(t, deflate)

	t.Run("fragments", func(t *testing.T) {
		c.write(frame(bin, ""))
		for range size / 1000 {
			c.write(frame(continuation, filler(1000)))
		}
		s.expectBuffered(t, size, 3*size)
		c.write(frame(fin|continuation, ""))
		proceed <- struct{}{}
		s.expectBuffered(t, 0, 0)
	})
	t.Run("an inflated message", func(t *testing.T) {
		c.write(frame(fin|compressed|bin, pack(filler(size))))
		s.expectBuffered(t, size, 3*size)
		proceed <- struct{}{}
		s.expectBuffered(t, 0, 0)
	})
	t.Run("a stream's decompressor", func(t *testing.T) {
		c.write(frame(compressed|bin, pack(noise(2<<20))), frame(ping, ""))
		c.expect(pong, "")
		s.expectBuffered(t, 64<<10, 2*size)
		c.write(frame(fin|continuation, ""))
		s.expectBuffered(t, 0, 0)
	})
	t.Run("messages behind a stream", func(t *testing.T) {
		c := s.connect(t)
		finish := pausedStream(t, c)
		require.NoError(t, c.server.Send(websocket.Binary, []byte(filler(size))))
		s.expectBuffered(t, size, 3*size)
		require.NoError(t, finish())
		c.expect(fin|continuation, "!")
		c.expect(fin|bin, filler(size))
		s.expectBuffered(t, 0, 0)
	})
	t.Run("a connection that is lost", func(t *testing.T) {
		c.write(frame(bin, filler(size)))
		s.expectBuffered(t, size, 3*size)
		c.server.Endpoint().Abort(nil)
		s.expectBuffered(t, 0, 0)
	})
}

func TestHoardersOfFragmentsAreClosedAndOthersServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 4 << 20
		s := setup{fakeTime: true, reactor: reactor.Config{MaxBuffered: limit}}.serve(t, &websocket.Upgrader{})
		modest, causes := s.connect(t), make(chan error, 16)
		frames := fragments(bin, filler(1_000_000), 10_000)
		for range cap(causes) {
			c := s.connect(t)
			go func() {
				_, _ = c.conn.Write(frames[:len(frames)-1])
				select {
				case cause := <-c.cause:
					causes <- cause
				case <-t.Context().Done():
				}
			}()
		}
		for range cap(causes) / 2 {
			require.ErrorIs(t, receive(t, causes), endpoint.ErrMemoryLimit)
		}
		s.expectBuffered(t, 0, limit)
		modest.write(fragments(text, "still served", 5))
		modest.expect(fin|text, "still served")
	})
}

func TestMessagesThatDoNotFitTogetherTakeTurns(t *testing.T) {
	const peers, size = 24, 900_000
	msg := filler(size)
	for name, wire := range map[string][]byte{
		"whole":      frame(fin|bin, msg),
		"fragmented": fragments(bin, msg, 10_000),
		"compressed": frame(fin|compressed|bin, pack(msg)),
	} {
		t.Run(name, func(t *testing.T) {
			s := setup{reactor: reactor.Config{MaxBuffered: 4 << 20}, onMessage: func(c *websocket.Conn, _ websocket.Kind, got []byte) error {
				time.Sleep(10 * time.Millisecond) // so that they overlap
				return c.Send(websocket.Text, fmt.Append(nil, string(got) == msg))
			}}.serve(t, &websocket.Upgrader{Compress: true})
			var clients []session
			for range peers {
				clients = append(clients, s.connect(t, deflate))
			}
			for _, c := range clients {
				go func() { _, _ = c.conn.Write(wire) }()
			}
			for _, c := range clients {
				c.expect(fin|text, "true")
			}
			s.expectBuffered(t, 0, 0)
		})
	}
}

func TestMessageStaysValidInGoWithoutACopy(t *testing.T) {
	const count, size = 8, 50_000
	for name, encode := range map[string]func(string) []byte{
		"whole":      func(msg string) []byte { return frame(fin|bin, msg) },
		"fragmented": func(msg string) []byte { return fragments(bin, msg, 1000) },
		"compressed": func(msg string) []byte { return frame(fin|compressed|bin, pack(msg)) },
	} {
		t.Run(name, func(t *testing.T) {
			last, seen := make(chan struct{}), make(chan string, count)
			s := setup{onMessage: func(c *websocket.Conn, _ websocket.Kind, msg []byte) error {
				if len(msg) == 0 {
					close(last)
					return nil
				}
				assert.True(t, name == "whole" || c.IsCollected(msg), "the message is a copy")
				return c.Endpoint().Go(func() error {
					<-last
					seen <- string(msg)
					return nil
				})
			}}.serve(t, &websocket.Upgrader{Compress: true})
			c, sent := s.connect(t, deflate), map[string]bool{}
			for i := range count {
				msg := strings.Repeat(strconv.Itoa(i), size)
				sent[msg] = true
				c.write(encode(msg))
			}
			c.write(frame(fin|bin, ""))
			for range count {
				delete(sent, receive(t, seen))
			}
			assert.Zero(t, len(sent), "messages that changed")
			s.expectBuffered(t, 0, 0)
		})
	}
}

func TestSmallFramesCannotInflatePastTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, size, peers = 16 << 20, 4_000_000, 40
		var delivered atomic.Int64
		s := setup{fakeTime: true, reactor: reactor.Config{MaxBuffered: limit}, onMessage: func(*websocket.Conn, websocket.Kind, []byte) error {
			delivered.Add(size)
			<-t.Context().Done() // Closing the connection does not free the message.
			return nil
		}}.serve(t, &websocket.Upgrader{Compress: true, MaxMessage: size})
		bomb := frame(fin|compressed|bin, pack(string(make([]byte, size))))
		for range peers {
			s.connect(t, deflate).write(bomb)
			synctest.Wait()
		}
		assert.Positive(t, delivered.Load())
		assert.LessOrEqual(t, delivered.Load(), int64(2*limit))
	})
}

func TestBroadcastsBehindAStreamCountOnlyUntilTheyAreSent(t *testing.T) {
	const broadcasts = 100
	var g websocket.Group
	msg, sent := filler(100_000), 0
	s := setup{reactor: reactor.Config{MaxBuffered: 4 << 20}, onWrite: func(e endpoint.Event) error {
		// One more comes during each write, as for a member that is slow to catch up.
		if e.Msg[0]&fin != 0 && sent < broadcasts {
			sent++
			assert.NoError(t, g.Broadcast(websocket.Text, []byte(msg)))
		}
		return e.Next()
	}}.serve(t, &websocket.Upgrader{})
	c := s.connect(t)
	require.NoError(t, g.Join(c.server))
	finish := pausedStream(t, c)
	go func() { _ = finish() }()
	c.expect(fin|continuation, "!")
	for range broadcasts {
		c.expect(fin|text, msg)
	}
	require.NoError(t, finish())
	s.expectBuffered(t, 0, 0)
}
