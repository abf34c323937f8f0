package stress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

const greeting = "start TLS\n"

// streams has what the client sends, what the backend sends, and their prefaces, each at an offset of its own.
var streams = testkit.Pattern(6, 6*largest+4<<10)

func TestModelOfAProxy(t *testing.T) {
	cert := testkit.NewCertificate(t)
	transports := []testkit.Transport{testkit.TCP, testkit.TLS, startTLS}
	if testkit.HasUnixSockets {
		transports = append(transports, testkit.Unix)
	}
	var running sync.WaitGroup
	defer running.Wait()
	for i := range len(transports) * len(transports) {
		front, back := transports[i/len(transports)], transports[i%len(transports)]
		running.Go(func() {
			t.Run(fmt.Sprint(front, "-to-", back), func(t *testing.T) {
				rapid.Check(t, func(rt *rapid.T) {
					for range i { // The pairs share a seed, and this gives each its own plans.
						rapid.Uint64().Draw(rt, "skip")
					}
					(&proxy{proxyPlan: drawProxy(rt, front, back), cert: cert}).run(trial{t, rt})
				})
			})
		})
	}
}

// proxy is one run of a proxyPlan.
type proxy struct {
	proxyPlan
	cert            testkit.Certificate
	reactor         atomic.Pointer[reactor.Reactor]
	backendAddr     net.Addr
	client, backend side
	goroutines      sync.WaitGroup

	joined    chan struct{} // closed when the Pipe has been made, or never will be
	joinOnce  sync.Once
	attempted atomic.Bool // Pipe has been called
	piped     atomic.Bool // and has succeeded
}

// side is a peer of the proxy, and the proxy's connection to it.
type side struct {
	*sidePlan
	preamble, sends []byte
	conn            atomic.Pointer[endpoint.Conn]
	cause           atomic.Pointer[error]

	// The peer's goroutines.
	got               []byte
	readErr, writeErr error
}

func (*side) OnMessage(*endpoint.Conn, []byte) error {
	return errors.New("a message went past the Pipe")
}

func (s *side) OnClose(_ *endpoint.Conn, cause error) {
	if !errors.Is(cause, endpoint.ErrDetached) {
		s.cause.Store(&cause)
	}
}

func (p *proxy) run(t testing.TB) {
	p.joined = make(chan struct{})
	p.client = side{sidePlan: &p.front, preamble: streams[1<<10:][:p.front.ahead], sends: streams[:p.front.size()]}
	p.backend = side{sidePlan: &p.back, preamble: streams[2<<10:][:p.back.ahead], sends: streams[3<<10:][:p.back.size()]}
	listener := p.listenAsBackend(t)
	protocol := p.protocol()
	protocol.Codec, protocol.Open = codec.Fixed(1), p.open
	if p.front.transport == testkit.TLS {
		protocol.TLS = p.cert.Server()
	}
	rig := p.Start(t, reactor.Config{SelectSets: p.sets, Pool: pool.Config{Max: p.workers}, MaxBuffered: p.maxBuffered, Logger: slog.New(slog.DiscardHandler)}, protocol)
	p.reactor.Store(rig.Reactor)
	checkMemory := watchMemory(t, rig.Reactor, p.watched, 2*int64(max(p.front.ahead, p.back.ahead)))

	socket := rig.Socket().Raw
	clientDone := testkit.Async(func() bool { p.actAsPeer(&p.client, socket, false); p.giveUp(); return true })
	backendDone := testkit.Async(func() bool {
		if socket, err := listener.Accept(); err == nil {
			p.actAsPeer(&p.backend, socket, true)
		}
		return true
	})
	stopped := testkit.Async(p.causeUpset)

	// Nothing here helps the proxy along: its connections must end because their peers have.
	ended := testkit.Async(func() error {
		<-clientDone
		err := <-stopped
		for rig.Reactor.Stats().Open > 0 && t.Context().Err() == nil {
			time.Sleep(200 * time.Microsecond)
		}
		err = errors.Join(err, rig.Shutdown(), listener.Close())
		<-backendDone
		p.goroutines.Wait()
		return err
	})
	select {
	case err := <-ended:
		require.NoError(t, err, p.story())
	case <-time.After(testkit.Patience - time.Second):
		t.Fatalf("it hangs, with %+v\n%v", rig.Reactor.Conns(), p.proxyPlan)
	}
	checkMemory()
	if err := errors.Join(p.judge(&p.client, &p.backend), p.judge(&p.backend, &p.client)); err != nil {
		t.Fatalf("%v\n%s", err, p.story())
	}
}

func (p *proxy) listenAsBackend(t testing.TB) net.Listener {
	network, addr := "tcp", "127.0.0.1:0"
	if p.back.transport == testkit.Unix {
		network, addr = "unix", testkit.SocketPath(t)
	}
	listener, err := net.Listen(network, addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	p.backendAddr = listener.Addr()
	return listener
}

func (p *proxy) protocol() endpoint.Protocol {
	protocol := endpoint.Protocol{OutputLimit: p.outputLimit}
	if p.middleware {
		protocol.Middleware = []endpoint.Middleware{func(_ *endpoint.Conn, e endpoint.Event) error { return e.Next() }}
	}
	return protocol
}

func (p *proxy) causeUpset() error {
	if !p.upsetEarly {
		<-p.joined
	}
	wait(p.upsetDelay)
	patience := testkit.Patience
	r := p.reactor.Load()
	switch p.upset {
	case hastyShutdown:
		patience = p.jointDelay
		fallthrough
	case shutdown:
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		err := r.Shutdown(ctx)
		if p.upset == shutdown {
			return err
		}
	case closeReactor:
		if err := r.Close(); !errors.Is(err, endpoint.ErrUndelivered) {
			return err
		}
	case abortFront, abortBack:
		if c := map[upset]*side{abortFront: &p.client, abortBack: &p.backend}[p.upset].conn.Load(); c != nil {
			c.Abort(nil)
		}
	case failFront, failBack:
		if c := map[upset]*side{failFront: &p.client, failBack: &p.backend}[p.upset].conn.Load(); c != nil {
			c.CloseWithCause(endpoint.ReasonHandler, errPlanned)
		}
	}
	return nil
}

func (p *proxy) giveUp() { p.joinOnce.Do(func() { close(p.joined) }) }

// open is the proxy's Open. Until the Pipe, a pause keeps the client's stream from the handler.
func (p *proxy) open(c *endpoint.Conn) (endpoint.Handler, error) {
	p.client.conn.Store(c)
	if p.front.transport == startTLS {
		if err := errors.Join(c.Writev([]byte(greeting)), c.StartTLS(p.cert.Server())); err != nil {
			return nil, err
		}
	}
	switch p.joint {
	case atOpen:
		return &p.client, p.join(c)
	case fromOutside:
		c.PauseReading()
		p.goroutines.Go(func() {
			if err := p.join(c); err != nil {
				c.Abort(err)
			}
			c.ResumeReading()
		})
		return &p.client, nil
	}
	return endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
		if p.joint == atMessage {
			return errors.Join(c.SetHandler(&p.client), p.join(c))
		}
		conn, err := c.Detach()
		if err != nil {
			return err
		}
		adopted := p.protocol()
		adopted.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
			p.client.conn.Store(c)
			return &p.client, p.join(c)
		}
		_, err = p.reactor.Load().AdoptConn(context.Background(), conn, adopted)
		return err
	}), nil
}

func (p *proxy) join(front *endpoint.Conn) error {
	defer p.giveUp()
	protocol, trust := p.protocol(), &tls.Config{RootCAs: p.cert.Roots}
	switch p.back.transport {
	case testkit.TLS:
		protocol.TLS = trust
	case startTLS:
		protocol.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
			_, err := io.ReadFull(c, make([]byte, len(greeting)))
			return nil, errors.Join(err, c.StartTLS(trust))
		}
	}
	back, err := p.reactor.Load().Dial(front.Context(), p.backendAddr.Network(), p.backendAddr.String(), protocol)
	if err != nil {
		return err
	}
	p.backend.conn.Store(back)
	p.writePreface(&p.client, front)
	p.writePreface(&p.backend, back)
	wait(p.jointDelay)
	p.attempted.Store(true)
	err = endpoint.Pipe(front, back)
	p.piped.Store(err == nil)
	return errors.Join(err, back.SetHandler(&p.backend))
}

// writePreface leaves errors to the Pipe, which finds the connection as they left it.
func (p *proxy) writePreface(s *side, c *endpoint.Conn) {
	switch s.preface {
	case write:
		_ = c.Writev(s.preamble)
	case sendFile:
		_ = sendAsFile(c, s.preamble)
	case reserve:
		reply := c.Reserve()
		p.goroutines.Go(func() {
			wait(s.delay)
			_ = reply.Write(s.preamble)
		})
	}
}

// actAsPeer returns when the peer has sent and read all that it will, and has closed its socket.
func (p *proxy) actAsPeer(s *side, socket net.Conn, isBackend bool) {
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(2 * testkit.Patience))
	conn, err := p.secure(s, socket, isBackend)
	if err != nil {
		s.readErr, s.writeErr = err, err
		return
	}
	heard := make(chan struct{})
	defer func() { <-heard }()
	go func() {
		defer close(heard)
		for piece := make([]byte, 32<<10); s.readErr == nil && s.parting != dropDeaf; {
			if len(s.stalls) > 0 {
				wait(s.stalls[0])
				s.stalls = s.stalls[1:]
			}
			n, err := conn.Read(piece)
			s.got, s.readErr = append(s.got, piece[:n]...), err
		}
	}()

	if s.drops() { // It may be stuck in a write by then.
		defer time.AfterFunc(10*s.delay+time.Millisecond, func() { (&testkit.Peer{Raw: socket}).Reset() }).Stop()
		defer (&testkit.Peer{Raw: socket}).Reset()
	}
	if !isBackend && (p.joint == atMessage || p.joint == afterDetach) {
		_, s.writeErr = conn.Write([]byte{0})
	}
	unsent := s.sends
	for _, c := range s.chunks {
		wait(c.gap)
		if s.writeErr == nil {
			_, s.writeErr = conn.Write(unsent[:c.size])
			unsent = unsent[c.size:]
		}
	}
	wait(s.delay)
	if s.drops() {
		return
	} else if s.parting == finishLast {
		<-heard
	}
	if secured, ok := conn.(*tls.Conn); ok && s.parting != bare {
		s.writeErr = cmp.Or(s.writeErr, secured.CloseWrite())
	}
	_ = socket.(interface{ CloseWrite() error }).CloseWrite()
}

func (p *proxy) secure(s *side, socket net.Conn, isBackend bool) (net.Conn, error) {
	if s.transport != testkit.TLS && s.transport != startTLS {
		return socket, nil
	}
	var err error
	conn := tls.Client(socket, p.cert.Client())
	if isBackend {
		conn = tls.Server(socket, p.cert.Server())
	}
	if s.transport == startTLS && isBackend {
		_, err = io.WriteString(socket, greeting)
	} else if s.transport == startTLS {
		_, err = io.ReadFull(socket, make([]byte, len(greeting)))
	}
	if err != nil {
		return nil, err
	}
	return conn, conn.Handshake()
}

// judge compares what a peer got with what the other sent.
func (p *proxy) judge(to, from *side) error {
	want := append(bytes.Clone(to.preamble), from.sends...)
	whole, clean := len(to.got) == len(want), to.readErr == io.EOF //nolint:errorlint // a clean end is bare
	// A reset is reported once, so a write may have taken it. A Unix socket has none to send or to get.
	seesCuts := to.writeErr == nil && to.transport != testkit.Unix && (from.transport != testkit.Unix || !from.drops())
	cause := to.cause.Load()

	calm := !to.drops() && !from.drops() && (p.upset == undisturbed || p.upset == shutdown && p.piped.Load())
	switch {
	case !bytes.HasPrefix(want, to.got):
		return errors.New("a peer got wrong bytes")
	case calm && (!whole || !clean || to.writeErr != nil):
		return errors.New("a stream was cut for no reason")
	case calm && cause != nil && *cause != nil:
		return errors.New("an orderly end has a cause")
	case clean && seesCuts && testkit.ShowsResets && p.piped.Load() && (!whole || from.drops()):
		return errors.New("a stream that was cut looks whole")
	case p.piped.Load() && to == &p.client && cause == nil:
		return errors.New("OnClose never came")
	}
	return nil
}

func (p *proxy) story() string {
	tell := func(s, other *side) string {
		var cause any = "none yet"
		if c := s.cause.Load(); c != nil {
			cause = *c
		}
		return fmt.Sprintf("got %d of %d+%d bytes and then %v; its writes: %v; the proxy's cause: %v",
			len(s.got), len(s.preamble), len(other.sends), s.readErr, s.writeErr, cause)
	}
	return fmt.Sprintf("%v\nPipe called %v, succeeded %v\nthe client %s\nthe backend %s",
		p.proxyPlan, p.attempted.Load(), p.piped.Load(), tell(&p.client, &p.backend), tell(&p.backend, &p.client))
}
