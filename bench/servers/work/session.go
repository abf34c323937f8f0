package work

import (
	"bytes"
	"log/slog"
	"os"
	"sync"
	"time"
)

// Conn is a peer's connection.
type Conn interface {
	// Push writes from any goroutine. The frame never changes afterwards.
	Push(frame []byte)
}

// App is the framed server that wharf's peers run.
type App struct {
	Options

	mu    sync.Mutex
	group []Conn // no member leaves during a run
}

// NewApp returns nil if o asks for a plain echo.
func NewApp(o Options) *App {
	if !o.Lines {
		return nil
	}
	return &App{Options: o}
}

// Session is one connection's state. A nil Session echoes.
type Session struct {
	app       *App
	conn      Conn
	rest, out []byte
}

// Open starts a connection's session. c may also have the methods Join() and SendFile(*os.File) error.
func (a *App) Open(c Conn) *Session {
	if a == nil {
		return nil
	}
	return &Session{app: a, conn: c}
}

// Feed handles the frames that data completes, and returns their replies for one write, valid until
// the next call. It gives a peer its best case: no allocation, no rescan, and no copy of a lone frame.
func (s *Session) Feed(data []byte) []byte {
	if s == nil {
		return data
	}
	scanned := len(s.rest)
	if scanned > 0 {
		s.rest = append(s.rest, data...)
		data = s.rest
	}
	for s.out = s.out[:0]; len(data) > 0; scanned = 0 {
		end := bytes.IndexByte(data[scanned:], '\n')
		if end < 0 {
			break
		}
		n := scanned + end + 1
		reply, err := s.handle(data[:n-1], data[:n])
		if err != nil {
			slog.Error("handling a message", "err", err)
		}
		if n == len(data) && len(s.out) == 0 {
			s.rest = s.rest[:0]
			return reply
		}
		s.out = append(s.out, reply...)
		data = data[n:]
	}
	if scanned == 0 {
		s.rest = append(s.rest[:0], data...)
	}
	return s.out
}

func (s *Session) handle(msg, frame []byte) (reply []byte, err error) {
	a := s.app
	switch msg[0] {
	case Sleep:
		time.Sleep(SleepTime)
	case Compute:
		Burn(msg)
	case Go:
		kept := bytes.Clone(frame)
		go func() {
			Burn(kept)
			s.conn.Push(kept)
		}()
		return nil, nil
	case Spin:
		KeepBusy()
	case Join:
		if c, ok := s.conn.(interface{ Join() }); ok {
			c.Join()
		}
		a.mu.Lock()
		a.group = append(a.group, s.conn)
		a.mu.Unlock()
	case Broadcast:
		a.broadcast(bytes.Clone(frame))
		return nil, nil
	case File:
		return nil, s.sendFile()
	}
	return frame, nil
}

// These two are apart from handle, since their defers would cost it on every message.

func (a *App) broadcast(frame []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.group {
		c.Push(frame)
	}
}

func (s *Session) sendFile() error {
	f, err := os.Open(s.app.File)
	if err != nil {
		return err
	}
	defer f.Close()
	return s.conn.(interface{ SendFile(*os.File) error }).SendFile(f)
}
