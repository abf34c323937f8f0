// Package listener_test serves grpc-go, x/crypto/ssh and net/rpc on one port, through package netconn.
package listener_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/netconn"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type message = wrapperspb.BytesValue

const maxMessage = 16 << 20

func serveGRPC(ctx context.Context, r *reactor.Reactor, addr string, server *grpc.Server) error {
	l := netconn.NewListener()
	connector, err := r.Listen("tcp", addr, l.Protocol())
	if err != nil {
		return err
	}
	l.SetAddr(connector.Addr())
	go func() { _ = server.Serve(l) }() // It returns when the server is stopped.
	context.AfterFunc(ctx, server.GracefulStop)
	return r.Serve(ctx)
}

func sharePort(forGRPC, forSSH *netconn.Listener, other endpoint.Protocol) endpoint.Protocol {
	byPrefix := map[string]endpoint.Protocol{
		"PRI": named("grpc", forGRPC.Protocol()), // HTTP/2's preface
		"SSH": named("ssh", forSSH.Protocol()),
	}
	return endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		first, err := c.Peek(3)
		if err != nil {
			return nil, err
		}
		if p, ok := byPrefix[string(first)]; ok {
			return nil, c.Switch(p)
		}
		return nil, c.Switch(other)
	}}
}

func named(name string, p endpoint.Protocol) endpoint.Protocol {
	p.Name = name
	return p
}

// reactorTLS tells grpc-go of a handshake that the Reactor has made.
type reactorTLS struct {
	credentials.TransportCredentials
}

func (r reactorTLS) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, ok := conn.(interface{ ConnectionState() tls.ConnectionState })
	if !ok {
		return r.TransportCredentials.ServerHandshake(conn)
	}
	level := credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}
	return conn, credentials.TLSInfo{State: secured.ConnectionState(), CommonAuthInfo: level}, nil
}

// newGRPC returns a server with one unary method, which calls during and then echoes.
func newGRPC(t testing.TB, during func(context.Context), options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(maxMessage))...)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "test", Methods: []grpc.MethodDesc{{
		MethodName: "Echo",
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			during(ctx)
			m := new(message)
			return m, decode(m)
		},
	}}}, nil)
	t.Cleanup(server.Stop)
	return server
}

func startGRPC(server *grpc.Server, l net.Listener) {
	go func() { _ = server.Serve(l) }()
}

func dialGRPC(t testing.TB, addr net.Addr, trust credentials.TransportCredentials) *grpc.ClientConn {
	client, err := grpc.NewClient("passthrough:///"+addr.String(), grpc.WithTransportCredentials(trust), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func callGRPC(t testing.TB, client *grpc.ClientConn, content []byte) {
	reply := new(message)
	if assert.NoError(t, client.Invoke(t.Context(), "/test/Echo", &message{Value: content}, reply)) {
		assert.True(t, bytes.Equal(content, reply.Value))
	}
}

// serveSSH echoes on every channel, and labels each connection with its user.
func serveSSH(t *testing.T, l net.Listener) *ssh.ClientConfig {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	require.NoError(t, err)
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	serve := func(conn net.Conn) {
		session, channels, requests, err := ssh.NewServerConn(conn, config)
		if !assert.NoError(t, err) {
			return
		}
		conn.(interface{ SetLabel(string) }).SetLabel(session.User())
		go ssh.DiscardRequests(requests)
		for offered := range channels {
			channel, requests, err := offered.Accept()
			if !assert.NoError(t, err) {
				return
			}
			go ssh.DiscardRequests(requests)
			_, _ = io.Copy(channel, channel)
			channel.Close()
		}
	}
	go acceptAll(l, serve)
	return &ssh.ClientConfig{User: "ada", HostKeyCallback: ssh.FixedHostKey(signer.PublicKey())}
}

func acceptAll(l net.Listener, serve func(net.Conn)) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		go serve(conn)
	}
}

func callSSH(t *testing.T, client *ssh.Client, content []byte) {
	channel, requests, err := client.OpenChannel("echo", nil)
	if !assert.NoError(t, err) {
		return
	}
	go ssh.DiscardRequests(requests)
	go func() {
		_, _ = channel.Write(content) // The comparison finds a failure.
		_ = channel.CloseWrite()
	}()
	reply, err := io.ReadAll(channel)
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(content, reply))
}

// Mirror is a service for net/rpc.
type Mirror struct{}

func (Mirror) Echo(content []byte, reply *[]byte) error {
	*reply = content
	return nil
}

func newReactor(t testing.TB, cfg reactor.Config) *reactor.Reactor {
	r, err := reactor.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func newListener(t testing.TB) *netconn.Listener {
	l := netconn.NewListener()
	t.Cleanup(func() { l.Close() })
	return l
}

func TestThreeLibrariesShareOnePortAndOneWorker(t *testing.T) {
	content := testkit.Pattern(1, 5<<20)
	for _, portable := range []bool{false, true} {
		t.Run(fmt.Sprint("portable=", portable), func(t *testing.T) {
			r := newReactor(t, reactor.Config{Portable: portable, Pool: pool.Config{Min: 1, Max: 1}})
			forGRPC, forSSH, forRPC := newListener(t), newListener(t), newListener(t)
			connector, err := r.Listen("tcp", "127.0.0.1:0", sharePort(forGRPC, forSSH, named("rpc", forRPC.Protocol())))
			require.NoError(t, err)
			addr := connector.Addr()

			grpcServer := newGRPC(t, func(context.Context) {})
			startGRPC(grpcServer, forGRPC)
			grpcClient := dialGRPC(t, addr, insecure.NewCredentials())
			sshClient, err := ssh.Dial("tcp", addr.String(), serveSSH(t, forSSH))
			require.NoError(t, err)
			rpcServer := rpc.NewServer()
			require.NoError(t, rpcServer.Register(Mirror{}))
			go rpcServer.Accept(forRPC)
			rpcClient, err := rpc.Dial("tcp", addr.String())
			require.NoError(t, err)

			var calls sync.WaitGroup
			for _, size := range []int{1, 100, 70_000, len(content)} {
				calls.Go(func() { callGRPC(t, grpcClient, content[:size]) })
				calls.Go(func() { callSSH(t, sshClient, content[:size]) })
				calls.Go(func() {
					var reply []byte
					assert.NoError(t, rpcClient.Call("Mirror.Echo", content[:size], &reply))
					assert.True(t, bytes.Equal(content[:size], reply))
				})
			}
			calls.Wait()

			for _, name := range []string{"grpc", "ssh", "rpc"} {
				counts := r.Stats().Protocols[name]
				assert.Equal(t, 1, counts.Open, name)
				assert.InEpsilon(t, len(content), counts.Received, 0.05, name)
				assert.InEpsilon(t, len(content), counts.Sent, 0.05, name)
			}
			byLabel := map[string]endpoint.ConnInfo{}
			for _, info := range r.Conns() {
				byLabel[info.Label] = info
			}
			require.Contains(t, byLabel, "ada")
			assert.Equal(t, sshClient.LocalAddr().String(), byLabel["ada"].Remote.String())
			require.NoError(t, byLabel["ada"].Conn.Close())
			assert.ErrorIs(t, sshClient.Wait(), io.EOF)

			require.NoError(t, rpcClient.Close())
			grpcServer.GracefulStop()
			ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
			defer cancel()
			assert.NoError(t, r.Shutdown(ctx))
		})
	}
}

func TestGRPCSeesThePeerAndItsTLSWhoeverMakesTheHandshake(t *testing.T) {
	cert := testkit.NewCertificate(t)
	for _, byReactor := range []bool{false, true} {
		t.Run(fmt.Sprint("byReactor=", byReactor), func(t *testing.T) {
			l := newListener(t)
			p, creds := l.Protocol(), credentials.NewTLS(cert.Server())
			if byReactor {
				p = endpoint.ByALPN(cert.Server(), map[string]endpoint.Protocol{"h2": l.Protocol()})
				creds = reactorTLS{insecure.NewCredentials()}
			}
			r := newReactor(t, reactor.Config{})
			connector, err := r.Listen("tcp", "127.0.0.1:0", p)
			require.NoError(t, err)
			peers := make(chan *peer.Peer, 1)
			startGRPC(newGRPC(t, func(ctx context.Context) {
				from, _ := peer.FromContext(ctx)
				peers <- from
			}, grpc.Creds(creds)), l)

			callGRPC(t, dialGRPC(t, connector.Addr(), credentials.NewTLS(cert.Client())), testkit.Pattern(2, 1<<20))
			from := testkit.Receive(t, peers, "the call")
			assert.Equal(t, r.Conns()[0].Remote.String(), from.Addr.String())
			assert.Equal(t, connector.Addr().String(), from.LocalAddr.String())
			assert.Equal(t, "h2", from.AuthInfo.(credentials.TLSInfo).State.NegotiatedProtocol)
		})
	}
}

func TestGracefulStopBesideShutdownLosesNoCall(t *testing.T) {
	const clients, callsEach = 4, 25
	r, gate := newReactor(t, reactor.Config{}), testkit.NewGate(t)
	var entered, calls sync.WaitGroup
	entered.Add(clients * callsEach)
	server := newGRPC(t, func(context.Context) {
		entered.Done()
		gate.Wait()
	})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	served := testkit.Async(func() error { return serveGRPC(ctx, r, "127.0.0.1:0", server) })
	testkit.Until(t, "the port", func() bool { return len(r.Stats().Connectors) == 1 })
	addr, content := r.Stats().Connectors[0].Addr, testkit.Pattern(3, 200_000)
	dialGRPC(t, addr, insecure.NewCredentials()).Connect() // An idle client must not hold the shutdown up.
	for range clients {
		client := dialGRPC(t, addr, insecure.NewCredentials())
		for range callsEach {
			calls.Go(func() { callGRPC(t, client, content) })
		}
	}
	entered.Wait()

	stop()
	testkit.Until(t, "only the busy clients to be left", func() bool {
		conns := r.Conns()
		return len(conns) == clients && conns[0].Conn.ShuttingDown()
	})
	gate.Open()
	calls.Wait()
	assert.NoError(t, testkit.Receive(t, served, "the shutdown"))
}

// BenchmarkGRPC has the client in the same process, so its time is in each figure.
func BenchmarkGRPC(b *testing.B) {
	for _, load := range []struct{ size, conns, callers int }{{64, 1, 1}, {64, 1, 32}, {64, 32, 32}, {1 << 20, 1, 4}} {
		for _, on := range []string{"net", "wharf"} {
			b.Run(fmt.Sprintf("%dB-%dconns-%dcallers/%s", load.size, load.conns, load.callers, on), func(b *testing.B) {
				l := listenOn(b, on)
				startGRPC(newGRPC(b, func(context.Context) {}), l)
				content := make([]byte, load.size)
				var clients []*grpc.ClientConn
				for i := range load.conns {
					clients = append(clients, dialGRPC(b, l.Addr(), insecure.NewCredentials()))
					callGRPC(b, clients[i], content)
				}
				b.ResetTimer()
				var callers sync.WaitGroup
				for i := range load.callers {
					callers.Go(func() {
						for call := i; call < b.N; call += load.callers {
							callGRPC(b, clients[i%load.conns], content)
						}
					})
				}
				callers.Wait()
			})
		}
	}
}

func listenOn(b *testing.B, on string) net.Listener {
	if on == "net" {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		return l
	}
	l := netconn.NewListener()
	connector, err := newReactor(b, reactor.Config{}).Listen("tcp", "127.0.0.1:0", l.Protocol())
	require.NoError(b, err)
	l.SetAddr(connector.Addr())
	return l
}
