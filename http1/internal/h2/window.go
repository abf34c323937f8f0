package h2

import (
	"cmp"
	"math"
	"time"

	"github.com/wharf/wharf/endpoint/kit"
)

// This file decides how much the client may send. A window is a promise of memory, so beyond the one that the protocol
// starts with, it is reserved before it is granted. Short memory then holds uploads back, and no frame goes unread.

const (
	// usualUnread is how much body a connection takes in for handlers that are not waiting for it, as in net/http.
	usualUnread = 1 << 20
	// maxConnWindow is the most that the client may have in flight on all its streams.
	maxConnWindow = 16 << 20
	// promiseStep is the unit in which windows are counted, so that most frames change nothing.
	promiseStep = 32 << 10
	// A stream that has not used half its window in briskTime gets the first window again. A connection that has sent no
	// body for as long stops counting its windows until it does, since they cannot be taken back and may never be used.
	briskTime = 2 * time.Second
)

// firstWindow is how much of a body may come before its handler asks for it.
func (cfg *Config) firstWindow() int { return min(cfg.StreamBuffer, 256<<10) }

// windows is the receiving side of a Conn's flow control. It is under the Conn's lock.
type windows struct {
	recvWindow  int
	firstWindow int    // of each stream, as the client has been told; 0 while memory is short
	bodyBytes   int    // arrived and unread
	arrivals    uint32 // counts the pieces of bodies
	windowDue   bool   // something has changed that settleWindow looks at

	promise  kit.Memory
	promised int  // its size, as settleWindow left it
	spare    int  // window that is kept open for the next upload, while they follow each other
	lapsing  bool // the timer of lapseLater is set
}

// demand is what the open requests may still send within their own windows.
type demand struct {
	all    int
	likely int  // leaves out what a body of unknown length has shown no need for
	urgent int  // of the bulky bodies that a handler is waiting for
	others int  // of the bodies that none is waiting for
	raised int  // beyond the first window of each
	hungry bool // a handler is waiting
}

func (c *Conn) demand() (d demand) {
	first := c.srv.firstWindow()
	for _, s := range c.streams {
		if s.requestEnded || s.err != nil {
			continue
		}
		size := s.upTo(max(s.recvWindow, 0))
		bulky := s.Length >= 0 || s.buffer > first
		d.all += size
		d.raised += max(size-first, 0)
		if bulky {
			d.likely += size
		} else {
			d.likely += int(min(int64(size), s.received))
		}
		if !s.reader.Waiting() {
			d.others += size
			continue
		}
		d.hungry = true
		if bulky {
			d.urgent += size
		}
	}
	return d
}

// upTo returns n, or what is left of the body if that is known to be less.
func (s *Stream) upTo(n int) int {
	if s.Length < 0 {
		return n
	}
	return int(min(int64(n), s.Length-s.received))
}

// freeWindow is how much of the connection's window needs no memory reserved.
func (c *Conn) freeWindow() int { return max(defaultWindow-c.bodyBytes, 0) }

func (c *Conn) maxWindow() int {
	return min(maxConnWindow, cmp.Or(c.srv.ConnBuffer, math.MaxInt)-c.bodyBytes)
}

// promiseFor returns the memory that a window of the connection's stands for, together with those of its streams.
func (c *Conn) promiseFor(window int, d demand) int {
	size := max(min(window, d.all+c.spare)-c.freeWindow(), d.raised)
	return (size + promiseStep - 1) / promiseStep * promiseStep
}

// settleWindow opens the connection's window as far as is needed and can be afforded, and counts what it promises.
func (c *Conn) settleWindow() {
	c.windowDue = false
	if c.firstWindow == 0 && c.promise.TryReserve(c.conn, c.promised+usualUnread) {
		c.setFirstWindow(c.srv.firstWindow())
	}
	d := c.demand()
	room := min(c.freeWindow()+d.likely+c.spare, cmp.Or(c.srv.ConnBuffer, usualUnread)-c.bodyBytes)
	if d.hungry {
		room = max(room, defaultWindow+d.urgent) // Other streams' unread bodies must not hold it up.
	}
	room = min(room, c.maxWindow())
	if c.recvWindow <= room/2 {
		c.refill(0, &c.recvWindow, c.afford(room, d))
	}
	c.promised = c.promiseFor(c.recvWindow, d)
	c.promise.Set(c.conn, c.promised)
	if c.promised > 0 && !c.lapsing {
		c.lapseLater()
	}
}

// afford returns how much of room the connection's window may be.
func (c *Conn) afford(room int, d demand) int {
	if room <= c.freeWindow() {
		return room
	}
	if c.promise.TryReserve(c.conn, c.promiseFor(room, d)) {
		c.spare = max(c.spare, min(d.likely, c.firstWindow))
		return room
	}
	c.spare = 0
	switch {
	case d.hungry && (d.others == 0 || c.firstWindow == 0): // It can go only to handlers that have asked for it.
	case d.hungry && c.recvWindow == 0:
		c.setFirstWindow(0)
	default:
		return c.freeWindow()
	}
	return min(room, defaultWindow)
}

// setFirstWindow changes the window that streams start with, and with it those that are open. The client chooses which
// stream gets the connection's window, so taking theirs away is the only way to steer it to a handler that waits.
// They shrink only while the connection's is used up, so that no data can be on its way.
func (c *Conn) setFirstWindow(size int) {
	c.backlog = appendSettings(c.backlog, setting{settingInitialWindow, size})
	for _, s := range c.streams {
		s.recvWindow += size - c.firstWindow
		s.reader.Wake()
	}
	c.firstWindow = size
}

func (c *Conn) lapseLater() {
	c.lapsing = true
	arrivals := c.arrivals
	c.conn.AfterFunc(briskTime, func() error {
		c.mu.Lock()
		defer c.unlock()
		c.lapsing = false
		c.windowDue = c.arrivals != arrivals
		if !c.windowDue {
			c.promised, c.spare = 0, 0
			c.promise.Set(c.conn, 0)
		}
		return nil
	})
}

// refillWindow follows each read of the handler's. A body that is long or comes briskly gets a large window.
func (s *Stream) refillWindow() {
	c, begins := s.conn, s.buffer == 0
	if begins {
		s.buffer = c.srv.firstWindow()
		s.refilled = time.Now()
	}
	enough := s.Length >= 0 && s.recvWindow > 0 && s.Length-s.received <= int64(s.recvWindow)
	if enough || s.recvWindow > (s.buffer-s.body.size)/2 && (!begins || s.Length < 0) {
		return
	}
	large := min(c.srv.StreamBuffer, maxConnWindow)
	more := s.upTo(large-s.body.size) - s.recvWindow
	switch {
	case time.Since(s.refilled) < briskTime && c.promise.TryReserve(c.conn, c.promised+more):
		s.buffer = large
	case c.firstWindow == 0:
		s.buffer = min(c.srv.StreamBuffer, chunkSize)
	default:
		s.buffer = c.firstWindow
	}
	s.refilled = time.Now()
	c.refill(s.id, &s.recvWindow, s.buffer-s.body.size)
}

// refill brings a window up to the room that there is, once half of that is used.
func (c *Conn) refill(id uint32, window *int, room int) {
	if *window <= room/2 && room > 0 && c.phase != closed {
		c.backlog = appendWord(c.backlog, frameWindowUpdate, id, uint32(room-*window))
		*window = room
	}
}
