//go:build unix

package h2

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// script turns any bytes into frames. Most are nearly right, so that a connection lives long enough to be interesting.
type script struct {
	input  []byte
	frames []byte
	lastID uint32
}

func (s *script) take() int {
	if len(s.input) == 0 {
		return 0
	}
	b := s.input[0]
	s.input = s.input[1:]
	return int(b)
}

func (s *script) add(kind frameType, flags uint8, id uint32, payload []byte) {
	s.frames = append(appendFrameHeader(s.frames, len(payload), kind, flags, id), payload...)
}

func (s *script) step() {
	op, a, b := s.take(), s.take(), s.take()
	id, end := s.lastID-min(uint32(2*(a%4)), s.lastID-1), uint8(b)&flagEndStream
	switch op % 16 {
	case 0, 1, 2, 3:
		s.lastID += 2
		block := appendField([]byte{0x83, 0x86}, ":path", "/"+string(rune('a'+a%5))) // POST, http
		if b&6 == 6 {
			block = appendField(block, "content-length", "200")
		}
		cut := a % len(block)
		if op%16 == 3 {
			s.add(frameHeaders, end, s.lastID, block[:cut])
			s.add(frameContinuation, flagEndHeaders, s.lastID, block[cut:])
		} else {
			s.add(frameHeaders, end|flagEndHeaders, s.lastID, block)
		}
	case 4, 5, 6, 7:
		s.add(frameData, end, id, make([]byte, 100*(b>>1)))
	case 8:
		s.add(frameData, end|flagPadded, id, append([]byte{byte(a)}, make([]byte, a+b)...))
	case 9:
		s.add(frameHeaders, end|flagEndHeaders, id, appendField(nil, "trailer-field", ""))
	case 10:
		s.frames = appendWord(s.frames, frameReset, id, uint32(b))
	case 11:
		s.frames = appendWord(s.frames, frameWindowUpdate, id, uint32(b*b))
	case 12:
		s.frames = appendWord(s.frames, frameWindowUpdate, 0, uint32(1+b*b))
	case 13:
		s.add(frameSettings, 0, 0, binary.BigEndian.AppendUint32([]byte{0, settingInitialWindow}, uint32(a*b)))
	case 14:
		s.frames = appendPing(s.frames, 0, "12345678")
	default:
		if op < 0xe0 {
			return
		}
		n := min(s.take()%32, len(s.input))
		s.add(frameType(a%11), uint8(b), uint32(s.take()%4)*s.lastID, s.input[:min(n, len(s.input))])
	}
}

// behaviours is a Handler that does what the path's letter says.
type behaviours struct{}

func (behaviours) SetActive(bool) {}

func (behaviours) ServeStream(s *Stream) {
	ok := []byte{0x88}
	switch s.Path {
	case "/a":
		body, _ := io.ReadAll(s)
		_ = s.Send(Part{Header: ok, Body: body, Last: true})
	case "/b":
		_ = s.Send(Part{Header: ok, Last: true})
	case "/c":
		_ = s.Send(Part{Header: ok, Body: make([]byte, 100), More: make([]byte, 70_000), Trailer: []byte{0x90}, Last: true})
	case "/d":
		gone := make(chan struct{})
		s.Watch(func() { close(gone) })
		<-gone
	}
}

// observed hands over a Conn once it has closed.
type observed struct {
	*Conn
	closed chan<- *Conn
}

func (o observed) OnClose(*endpoint.Conn, error) { o.closed <- o.Conn }

// FuzzFrames checks that whatever a client sends, the server answers with valid frames, ends, and keeps nothing.
func FuzzFrames(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for size := range 200 {
		seed := make([]byte, 3*size)
		_, _ = random.Read(seed)
		f.Add(seed, uint16(size*size))
	}
	srv := &Server{Config: Config{
		MaxStreams: 6, MaxHeaderBytes: 1000, MaxHeaderFields: 10, MaxFrameSize: defaultFrameSize, HeaderTableSize: defaultTableSize,
		StreamBuffer: defaultWindow,
	}}
	r, err := reactor.New(reactor.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(f, err)
	defer r.Close()
	dir, err := os.MkdirTemp("", "h2") // A Unix socket leaves no port in TIME_WAIT, but its path must be short.
	require.NoError(f, err)
	defer os.RemoveAll(dir)
	closed, path := make(chan *Conn, 1), filepath.Join(dir, "socket")
	_, err = r.Listen("unix", path, endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		return observed{srv.NewConn(c, behaviours{}, true), closed}, nil
	}})
	require.NoError(f, err)

	f.Fuzz(func(t *testing.T, input []byte, pieceSize uint16) {
		s := &script{input: input[:min(len(input), 1000)], lastID: 1}
		for s.add(frameSettings, 0, 0, nil); len(s.input) > 0; {
			s.step()
		}
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
		go func() {
			for rest := bytes.NewBuffer(s.frames); rest.Len() > 0; {
				_, _ = conn.Write(rest.Next(64 + int(pieceSize))) // The server may have closed.
			}
			_ = conn.CloseWrite()
		}()
		checkOutput(t, conn)

		c := <-closed
		c.connectionLost()
		c.mu.Lock()
		defer c.mu.Unlock()
		require.Equal(t, [4]int{}, [4]int{len(c.streams), len(c.senders), c.bodyBytes, c.headerBytes})
		require.Zero(t, r.Stats().Panics)
	})
}

// checkOutput reads up to the connection's end, and requires each stream's frames to come in a legal order.
func checkOutput(t *testing.T, conn io.Reader) {
	const begun, ended = 1, 2
	frames, streams, goneAway := http2.NewFramer(nil, conn), map[uint32]int{}, false
	frames.ReadMetaHeaders = hpack.NewDecoder(defaultTableSize, nil)
	for {
		frame, err := frames.ReadFrame()
		if err == io.EOF { //nolint:errorlint // between frames
			return
		}
		require.NoError(t, err)
		require.False(t, goneAway, "%v follows GOAWAY", frame)
		h := frame.Header()
		switch h.Type {
		case http2.FrameGoAway:
			goneAway = true
		case http2.FrameRSTStream:
			streams[h.StreamID] = ended
		case http2.FrameData:
			require.Equal(t, begun, streams[h.StreamID], h)
			fallthrough
		case http2.FrameHeaders:
			require.NotEqual(t, ended, streams[h.StreamID], h)
			streams[h.StreamID] = begun + int(h.Flags&flagEndStream)
		}
	}
}
