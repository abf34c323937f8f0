package guide_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/reactor"
)

func askOnce(ctx context.Context, r *reactor.Reactor, addr string) ([]byte, error) {
	c, err := client.New(r, "tcp", addr, client.Config{Protocol: endpoint.Protocol{Codec: codec.Lines(4096)}})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Call(ctx, []byte("hello"))
}

func TestAskOnce(t *testing.T) {
	server := endpointtest.Start(t, endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)})
	reply, err := askOnce(t.Context(), server.Reactor, server.Addr)
	require.NoError(t, err)
	require.Equal(t, "hello", string(reply))
}

func relayTo(backend *client.Client) endpoint.HandlerFunc {
	return func(c *endpoint.Conn, request []byte) error {
		place := c.Reserve()
		done := func(reply []byte, err error) {
			if err != nil || place.Send(reply) != nil {
				_ = place.Send([]byte("ERR the backend failed"))
			}
		}
		if err := backend.Start(request, done); err != nil {
			done(nil, err)
		}
		return nil
	}
}

func Example_relay() {
	r, err := reactor.New(reactor.Config{})
	check(err)
	defer r.Close()
	lines := endpoint.Protocol{Codec: codec.Lines(64)}
	server, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Codec: lines.Codec, Handler: endpoint.HandlerFunc(alarmClock)})
	check(err)
	backend, err := client.New(r, "tcp", server.Addr().String(), client.Config{Protocol: lines})
	check(err)
	lines.Handler = relayTo(backend)
	talk(lines, "2\n1\n")
	backend.Close()
	talk(lines, "3\n")
	// Output:
	// slept 2
	// slept 1
	// ERR the backend failed
}

func TestRepliesByID(t *testing.T) {
	cfg := client.Config{
		Protocol: endpoint.Protocol{Codec: codec.LengthPrefix(4, 1<<20)},
		AddID: func(dst []byte, id uint32, request []byte) []byte {
			return append(binary.BigEndian.AppendUint32(dst, id), request...)
		},
		CutID: func(msg []byte) (id uint32, reply []byte, ok bool) {
			if len(msg) < 4 {
				return 0, nil, false
			}
			return binary.BigEndian.Uint32(msg), msg[4:], true
		},
	}
	server := endpointtest.Start(t, endpoint.Protocol{Codec: cfg.Protocol.Codec, Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
		if string(msg[4:]) == "never" {
			return nil
		}
		return c.Send(msg)
	})})
	c, err := client.New(server.Reactor, "tcp", server.Addr, cfg)
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.Start([]byte("never"), nil))
	reply, err := c.Call(t.Context(), []byte("now"))
	require.NoError(t, err)
	require.Equal(t, "now", string(reply))
}

func TestLoginAndPushes(t *testing.T) {
	news := make(chan string, 1)
	cfg := client.Config{
		Protocol: endpoint.Protocol{Codec: codec.Lines(4096)},
		Login: func(call func([]byte) ([]byte, error)) error {
			reply, err := call([]byte("AUTH secret"))
			if err == nil && string(reply) != "OK" {
				err = fmt.Errorf("login refused: %q", reply)
			}
			return err
		},
		OnPush: func(msg []byte) bool {
			text, isNews := bytes.CutPrefix(msg, []byte("NEWS "))
			if isNews {
				select {
				case news <- string(text):
				default: // Waiting here would hold up the replies.
				}
			}
			return isNews
		},
	}
	server := endpointtest.Start(t, endpoint.Protocol{Codec: cfg.Protocol.Codec, Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
		return errors.Join(c.Send(append([]byte("NEWS "), msg...)), c.Send([]byte("OK")))
	})})
	c, err := client.New(server.Reactor, "tcp", server.Addr, cfg)
	require.NoError(t, err)
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	reply, err := c.Call(ctx, []byte("hello"))
	require.NoError(t, err)
	require.Equal(t, []string{"AUTH secret", "OK"}, []string{<-news, string(reply)})
}
