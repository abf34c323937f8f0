package h2

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// countStep is the unit in which headers and the backlog are counted, so that most requests count nothing.
const countStep = 4 << 10

// A Conn is the codec and the handler of one HTTP/2 connection. Without streams it holds no goroutine and no buffer.
type Conn struct {
	srv     *Server
	conn    *endpoint.Conn
	handler Handler

	// For the connection's callbacks only.
	awaitsPreface, awaitsSettings bool
	frameLimit                    int // the SETTINGS_MAX_FRAME_SIZE that the client has been told
	awaitsPong                    bool
	splitter                      splitter
	frames                        []byte // from Decode to OnMessage
	decoder                       *hpack.Decoder
	block                         blockState
	headerTimer                   *endpoint.Timer // runs while a block is unfinished
	rates                         rates

	mu sync.Mutex // guards the rest, and the state of each Stream

	streams  []*Stream // open, or orphaned; in order of id
	orphans  int32     // how many of those are closed, with the handler still running
	waiting  int32     // how many of the last have yet to get a handler
	lastID   uint32    // the highest that the client has used
	accepted uint32    // the highest that a handler may have seen
	lastCut  uint32    // the highest that we have reset or ignored. Frames up to there may still be on their way.
	progress uint32    // counts useful work, for rates
	phase    phase
	idled    bool // it is IdleTimeout that has begun the drain
	watched  bool // connectionLost will be called
	active   bool // what the Handler was last told

	idleSince time.Time // the first frame that has found no stream open; zero while one is

	backlog     []byte    // frames that are outside flow control, and that the output has not taken yet
	full        bool      // the output has refused a write, and OnWritable is due
	paused      bool      // reading waits for the backlog to leave
	inputEnded  bool      // the client has sent its last frame
	probing     bool      // the silence timeout runs for the streams that wait to send
	shrinkTable bool      // the next block must tell the client that we use no HPACK table
	senders     []*Stream // waiting their turn for room in the output, or for sendWindow

	patience time.Duration // the write timeout that handlers' deadlines have asked for, or 0

	sendWindow                int
	peerWindow, peerFrameSize int // from the client's SETTINGS

	windows
	headerBytes int        // of the open streams
	memory      kit.Memory // for those and the backlog
}

// NewConn starts HTTP/2 on c, from one of its callbacks. It sets the codec, and the caller must make the result the
// handler. If the client's preface has been consumed already, sawPreface says so.
func (srv *Server) NewConn(conn *endpoint.Conn, h Handler, sawPreface bool) *Conn {
	c := &Conn{
		srv: srv, conn: conn, handler: h, awaitsPreface: !sawPreface, awaitsSettings: true, frameLimit: defaultFrameSize,
		sendWindow: defaultWindow, windows: windows{recvWindow: defaultWindow, firstWindow: srv.firstWindow()},
		peerWindow: defaultWindow, peerFrameSize: defaultFrameSize,
	}
	c.decoder = hpack.NewDecoder(defaultTableSize, c.addField)
	c.decoder.SetAllowedMaxDynamicTableSize(uint32(max(srv.HeaderTableSize, defaultTableSize)))
	conn.SetCodec(c)
	conn.SetSilenceTimeout(max(srv.PingAfter, 0))

	c.mu.Lock()
	defer c.unlock()
	c.backlog = appendSettings(nil, setting{settingMaxStreams, srv.MaxStreams}, setting{settingInitialWindow, srv.firstWindow()},
		setting{settingMaxHeaderList, srv.maxHeaderList()}, setting{settingHeaderTableSize, srv.HeaderTableSize})
	if state, ok := conn.TLSState(); ok && !srv.secureEnough(&state) {
		c.fail(endpoint.ReasonTLS, &Error{InadequateSecurity, "HTTP/2 needs TLS 1.2 or later, with an ephemeral key and an AEAD cipher"})
	}
	return c
}

// secureEnough applies RFC 9113 section 9.2 to the suites that crypto/tls has.
func (cfg *Config) secureEnough(state *tls.ConnectionState) bool {
	if state.Version != tls.VersionTLS12 {
		return state.Version > tls.VersionTLS12
	}
	suite := tls.CipherSuiteName(state.CipherSuite)
	return cfg.AnyCipher || strings.Contains(suite, "ECDHE") && (strings.Contains(suite, "GCM") || strings.Contains(suite, "CHACHA20"))
}

// unlock acts on what has changed under the lock, releases it, and starts the handlers for which there is room.
func (c *Conn) unlock() {
	if c.windowDue {
		c.settleWindow()
	}
	if len(c.backlog) > 0 {
		c.flushBacklog()
	}
	c.wakeSender()
	// A connection is not idle while the end of a response may be in the backlog, since closing it would lose that.
	if active := len(c.streams) > 0 || c.active && len(c.backlog) > 0; active != c.active {
		c.setActive(active)
	}
	held := c.headerBytes + len(c.backlog)
	c.memory.Set(c.conn, held-held%countStep)
	if c.phase == finishing {
		c.closeIfFinished()
	}
	s := c.takeWaiting()
	c.mu.Unlock()
	for s != nil {
		next := s.next
		if kit.Go(c.conn, s.run) != nil {
			s.handlerReturned()
		}
		s = next
	}
}

// takeWaiting returns the streams whose handlers may start, as a list. An orphan keeps its handler's place, so a client
// cannot run more than MaxStreams handlers by resetting them. Those that wait are open, so MaxStreams bounds them too.
func (c *Conn) takeWaiting() (first *Stream) {
	started := len(c.streams) - int(c.waiting)
	for i := min(len(c.streams), c.srv.MaxStreams) - 1; i >= started; i-- {
		s := c.streams[i]
		s.stage = running
		s.next, first = first, s
		c.waiting--
	}
	return first
}

func (c *Conn) setActive(active bool) {
	defer c.survivePanic()
	c.active = active
	c.handler.SetActive(active)
}

// survivePanic is deferred around the user's code that runs under the lock, which a panic would leave held.
func (c *Conn) survivePanic() {
	if value := recover(); value != nil {
		c.abandon(endpoint.ReasonPanic, c.conn.ReportPanic(value))
	}
}

// MaxFrame tells the connection that Decode enforces its own limit.
func (c *Conn) MaxFrame() int { return frameHeaderSize + c.srv.MaxFrameSize }

// Encode refuses, since only a Stream may write.
func (c *Conn) Encode(dst, _ []byte) ([]byte, error) { return dst, exchange.ErrNoFraming }

// Dialect returns the rules of HTTP/2.
func (c *Conn) Dialect() exchange.Dialect { return dialect }

// Decode takes all the frames in buf at once. Handlers then start after the last of them, so a short
// body is there before its handler, and a stream that is reset at once never gets one.
func (c *Conn) Decode(buf []byte, _ int, _ bool) ([]byte, int, error) {
	if c.awaitsPreface {
		return c.decodePreface(buf)
	}
	if c.frames != nil {
		c.failLocking(endpoint.ReasonHandler, &Error{InternalError, "a middleware has dropped frames"})
		return nil, len(buf), nil
	}
	var f frame
	var block openBlock
	n := 0
	for ahead, end := c.splitter, 0; end < len(buf); {
		taken := ahead.next(&f, buf[end:])
		if taken == 0 || f.size > c.frameLimit {
			break
		}
		end += taken
		if !block.goesOn(&f, &c.srv.Config) {
			n = end
		}
	}
	switch {
	case n > 0:
	case f.size > c.frameLimit:
		// An error from Decode would wait for the handlers, and let them answer after GOAWAY was due.
		c.failLocking(endpoint.ReasonBadInput, &Error{FrameSizeError, "a frame is larger than SETTINGS_MAX_FRAME_SIZE"})
		return nil, len(buf), nil
	case f.kind == frameHeaders || block.frames > 0:
		c.startHeaderTimer()
	}
	// The message is empty, so that no middleware can change the frames.
	if n > 0 {
		c.frames = buf[:n]
	}
	return buf[:0], n, nil
}

func (c *Conn) decodePreface(buf []byte) ([]byte, int, error) {
	n := min(len(buf), len(syntax.Preface))
	if string(buf[:n]) != syntax.Preface[:n] {
		return nil, 0, &Error{ProtocolError, "the connection does not start with the preface of HTTP/2"}
	}
	if n < len(syntax.Preface) {
		return nil, 0, nil
	}
	c.awaitsPreface = false
	return nil, n, nil
}

// OnMessage handles the frames that Decode has found.
func (c *Conn) OnMessage(*endpoint.Conn, []byte) error {
	if c.awaitsPong {
		c.awaitsPong = false
		if c.srv.PingAfter > 0 {
			c.conn.SetSilenceTimeout(c.srv.PingAfter)
		}
	}
	c.mu.Lock()
	defer c.unlock()
	if err := c.handleFrames(); err != nil {
		c.fail(endpoint.ReasonBadInput, err)
	} else if len(c.streams) == 0 {
		c.closeIfIdle()
	}
	return nil
}

// handleFrames acts on the frames of one read, and puts the streams that they leave open in line for a handler.
func (c *Conn) handleFrames() error {
	defer func() { c.frames = nil }()
	for len(c.frames) > 0 {
		var f frame
		c.nextFrame(&f)
		if err := c.handleFrame(&f); err != nil {
			return err
		}
	}
	requests := 0
	for i := len(c.streams) - 1; i >= 0 && c.streams[i].stage == opened; i-- {
		c.streams[i].stage = waiting
		requests++
	}
	c.waiting += int32(requests)
	c.progress += uint32(requests)
	return c.weighResets(requests)
}

func (c *Conn) nextFrame(f *frame) { c.frames = c.frames[c.splitter.next(f, c.frames):] }

// find returns the stream with that id, or nil if it is closed or has never been opened.
func (c *Conn) find(id uint32) *Stream {
	if i, ok := c.index(id); ok {
		return c.streams[i]
	}
	return nil
}

func (c *Conn) index(id uint32) (int, bool) {
	return slices.BinarySearchFunc(c.streams, id, func(s *Stream, id uint32) int { return cmp.Compare(s.id, id) })
}

// isIdle reports whether the client has yet to open that stream. We open none, so that holds for every even id.
func (c *Conn) isIdle(id uint32) bool { return id%2 == 0 || id > c.lastID }

func (c *Conn) add(s *Stream) {
	if c.patience > 0 && len(c.streams) == 0 {
		c.endPatience()
	}
	c.streams, c.accepted, c.idleSince = append(c.streams, s), s.id, time.Time{}
	c.headerBytes += s.headerBytes
	c.windowDue = c.windowDue || s.HasBody
}

// remove frees a stream's place.
func (c *Conn) remove(s *Stream) {
	i, ok := c.index(s.id)
	if !ok {
		return
	}
	c.streams = slices.Delete(c.streams, i, i+1)
	c.headerBytes -= s.headerBytes
	if s.orphaned {
		c.orphans--
	} else if s.stage == waiting {
		c.waiting--
	}
	if len(c.streams) == 0 {
		if cap(c.streams) > 64 {
			c.streams = nil
		}
		c.senders = nil
	}
}
