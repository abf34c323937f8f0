package main

import (
	"bufio"
	"bytes"
	"net"
	"runtime"
	"sync"

	"github.com/wharf/wharf/bench/servers/work"
)

// link is a connection with a writer goroutine, the usual way to batch the writes of many senders.
type link struct {
	conn net.Conn
	wake chan struct{}

	mu       sync.Mutex
	gathered bytes.Buffer
}

func newLink(c net.Conn) *link {
	l := &link{conn: c, wake: make(chan struct{}, 1)}
	go l.write()
	return l
}

// Send never waits: the load bounds what is in flight.
func (l *link) Send(line []byte) error {
	l.mu.Lock()
	first := l.gathered.Len() == 0
	l.gathered.Write(line)
	l.gathered.WriteByte('\n')
	l.mu.Unlock()
	if first {
		l.wake <- struct{}{} // there is room, since the writer took the last wake-up before it emptied the buffer
	}
	return nil
}

func (l *link) write() {
	var batch bytes.Buffer
	for range l.wake {
		runtime.Gosched() // lets the senders that are runnable join this write
		l.mu.Lock()
		batch, l.gathered = l.gathered, batch
		l.mu.Unlock()
		if _, err := l.conn.Write(batch.Bytes()); err != nil {
			l.conn.Close()
		}
		batch.Reset()
	}
}

// read handles lines in the reader's own buffer, until the connection or the handler fails.
func (l *link) read(handle work.Handler) {
	defer l.conn.Close()
	r := bufio.NewReaderSize(l.conn, 64<<10)
	for {
		line, err := r.ReadSlice('\n')
		if err != nil || handle(line[:len(line)-1]) != nil {
			return
		}
	}
}
