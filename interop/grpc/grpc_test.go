// Package grpc_test drives the HTTP/2 server with grpc-go's client, against a connect-go handler and against
// grpc.Server.ServeHTTP.
package grpc_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
)

type message = wrapperspb.BytesValue

const (
	maxMessage   = 64 << 20
	stallTimeout = 200 * time.Millisecond
)

// A call is one of any kind, as its handler sees it in either library.
type call struct {
	ctx     context.Context
	receive func() (*message, error)
	send    func(*message) error
}

// service has a method for each kind of call, and one that waits to be called off.
type service struct{ entered, ended chan error }

func (s service) methods() map[string]func(call) error {
	return map[string]func(call) error{
		"Echo": func(c call) error { // unary, or a stream both ways
			for {
				m, err := c.receive()
				if err == nil {
					err = c.send(m)
				}
				if errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
			}
		},
		"Split": func(c call) error { // a stream from the server
			m, err := c.receive()
			for i := 0; err == nil && i < len(m.Value); i++ {
				err = c.send(&message{Value: m.Value[i : i+1]})
			}
			return err
		},
		"Join": func(c call) error { // a stream from the client
			var all []byte
			for {
				m, err := c.receive()
				if errors.Is(err, io.EOF) {
					return c.send(&message{Value: all})
				} else if err != nil {
					return err
				}
				all = append(all, m.Value...)
			}
		},
		"Fail": func(call) error { return errors.New("as asked") },
		"Slow": func(c call) error { // a query that takes no context
			<-c.ctx.Done()
			time.Sleep(100 * time.Millisecond)
			return status.Error(codes.DeadlineExceeded, "too late")
		},
		"Wait": func(c call) error {
			s.entered <- c.ctx.Err()
			<-c.ctx.Done()
			s.ended <- c.ctx.Err()
			return status.FromContextError(c.ctx.Err()).Err()
		},
	}
}

func (s service) onConnect() http.Handler {
	mux := http.NewServeMux()
	for name, method := range s.methods() {
		mux.Handle("/test/"+name, connect.NewBidiStreamHandler("/test/"+name, func(ctx context.Context, stream *connect.BidiStream[message, message]) error {
			err := method(call{ctx, stream.Receive, stream.Send})
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return err
		}))
	}
	mux.Handle("/test/Unary", connect.NewUnaryHandlerSimple("/test/Unary", func(_ context.Context, m *message) (*message, error) { return m, nil }))
	return mux
}

func (s service) onGRPC() http.Handler {
	desc := &grpc.ServiceDesc{ServiceName: "test", Methods: []grpc.MethodDesc{{
		MethodName: "Unary",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			m := new(message)
			return m, decode(m)
		},
	}}}
	for name, method := range s.methods() {
		desc.Streams = append(desc.Streams, grpc.StreamDesc{StreamName: name, ServerStreams: true, ClientStreams: true,
			Handler: func(_ any, stream grpc.ServerStream) error {
				receive := func() (*message, error) {
					m := new(message)
					return m, stream.RecvMsg(m)
				}
				return method(call{stream.Context(), receive, func(m *message) error { return stream.SendMsg(m) }})
			}})
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxMessage))
	server.RegisterService(desc, nil)
	return server
}

// rig is a client that is connected to a service.
type rig struct {
	*grpc.ClientConn
	service
	server *endpointtest.Server
}

// each runs a test with both libraries, in the clear and over TLS.
func each(t *testing.T, test func(*testing.T, rig)) {
	donor := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	donor.Close()
	for library, handler := range map[string]func(service) http.Handler{"connect-go": service.onConnect, "grpc-go": service.onGRPC} {
		for transport, config := range map[string]*tls.Config{"clear": nil, "TLS": {Certificates: donor.TLS.Certificates}} {
			t.Run(library+"/"+transport, func(t *testing.T) {
				s, trust := service{make(chan error, 1), make(chan error, 1)}, insecure.NewCredentials()
				if config != nil {
					trust = credentials.NewTLS(donor.Client().Transport.(*http.Transport).TLSClientConfig)
				}
				server := endpointtest.Start(t, http1.Config{TLS: config, StallTimeout: stallTimeout}.Protocol(http1.Std(handler(s))))
				conn, err := grpc.NewClient("passthrough:///"+server.Addr, grpc.WithTransportCredentials(trust), grpc.WithNoProxy(),
					grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
				require.NoError(t, err)
				defer conn.Close()
				test(t, rig{conn, s, server})
			})
		}
	}
}

func (r rig) open(ctx context.Context, t *testing.T, method string) *grpc.GenericClientStream[message, message] {
	stream, err := r.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/test/"+method)
	require.NoError(t, err)
	return &grpc.GenericClientStream[message, message]{ClientStream: stream}
}

// rest ends the client's side, and returns the messages that are still to come.
func rest(t *testing.T, stream *grpc.GenericClientStream[message, message]) (all []string) {
	require.NoError(t, stream.CloseSend())
	for {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		all = append(all, string(m.Value))
	}
}

func TestUnaryCallsOfEverySizeAtOnce(t *testing.T) {
	content := make([]byte, 20<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	each(t, func(t *testing.T, r rig) {
		var calls sync.WaitGroup
		for i := range 400 { // more than may be open together
			calls.Go(func() {
				want, got := content[:len(content)>>min(i, 16)], new(message)
				assert.NoError(t, r.Invoke(t.Context(), "/test/Unary", &message{Value: want}, got))
				assert.True(t, bytes.Equal(want, got.Value))
			})
		}
		calls.Wait()
		err := r.Invoke(t.Context(), "/test/Fail", &message{Value: content}, new(message))
		assert.Equal(t, "as asked", status.Convert(err).Message())
	})
}

func TestEachKindOfStreamMayPause(t *testing.T) {
	each(t, func(t *testing.T, r rig) {
		split, join, echo := r.open(t.Context(), t, "Split"), r.open(t.Context(), t, "Join"), r.open(t.Context(), t, "Echo")
		for _, word := range []string{"ping", "pong"} {
			require.NoError(t, join.Send(&message{Value: []byte(word)}))
			require.NoError(t, echo.Send(&message{Value: []byte(word)}))
			m, err := echo.Recv()
			require.NoError(t, err)
			assert.Equal(t, word, string(m.Value))
			time.Sleep(2 * stallTimeout)
		}
		require.NoError(t, split.Send(&message{Value: []byte("abc")}))
		assert.Equal(t, []string{"a", "b", "c"}, rest(t, split))
		assert.Equal(t, []string{"pingpong"}, rest(t, join))
		assert.Empty(t, rest(t, echo))
	})
}

func TestLongConversationIsNoFloodOfPings(t *testing.T) {
	each(t, func(t *testing.T, r rig) {
		echo := r.open(t.Context(), t, "Echo")
		for range 6000 { // The client pings after each message, to size its window.
			require.NoError(t, echo.Send(&message{Value: []byte("a")}))
			_, err := echo.Recv()
			require.NoError(t, err)
		}
	})
}

func TestDeadlinesAndCancellingReachTheHandler(t *testing.T) {
	each(t, func(t *testing.T, r rig) {
		for want, timeout := range map[codes.Code]time.Duration{codes.DeadlineExceeded: time.Second, codes.Canceled: time.Hour} {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			stream := r.open(ctx, t, "Wait")
			require.NoError(t, <-r.entered)
			if want == codes.Canceled {
				cancel()
			}
			_, err := stream.Recv()
			assert.Equal(t, want, status.Code(err), err)
			assert.Error(t, <-r.ended)
			cancel()
		}
	})
}

func TestCallsThatTimeOutCostOnlyThemselves(t *testing.T) {
	each(t, func(t *testing.T, r rig) {
		echo := r.open(t.Context(), t, "Echo")
		for timeout, rounds := range map[time.Duration]int{200 * time.Millisecond: 5, 5 * time.Millisecond: 30} {
			var callers sync.WaitGroup
			for range 400 {
				callers.Go(func() {
					for range rounds {
						ctx, cancel := context.WithTimeout(t.Context(), timeout)
						err := r.Invoke(ctx, "/test/Slow", new(message), new(message))
						cancel()
						if !assert.Equal(t, codes.DeadlineExceeded, status.Code(err), err) {
							return
						}
					}
				})
			}
			callers.Wait()
		}
		require.NoError(t, echo.Send(&message{Value: []byte("still here")}))
		assert.Equal(t, []string{"still here"}, rest(t, echo))
	})
}

func TestShutdownFinishesOpenCalls(t *testing.T) {
	each(t, func(t *testing.T, r rig) {
		echo := r.open(t.Context(), t, "Echo")
		require.NoError(t, echo.Send(&message{Value: []byte("before")}))
		_, err := echo.Recv()
		require.NoError(t, err)
		state, done := r.GetState(), make(chan error)
		go func() { done <- r.server.Reactor.Shutdown(t.Context()) }()
		require.True(t, r.WaitForStateChange(t.Context(), state))
		require.NoError(t, echo.Send(&message{Value: []byte("after")}))
		assert.Equal(t, []string{"after"}, rest(t, echo))
		assert.NoError(t, <-done)
	})
}
