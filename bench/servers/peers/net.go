package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"log"
	"net"
	"runtime"
	"sync"
)

// A frame is a length, a kind, an ID and a body.
const headerSize = 4 + 1 + 4

const (
	kindCall = iota
	kindReply
	kindPiece
)

// netEnd is what an expert writes on package net: a reader, a goroutine for each call that comes, and a writer that
// sends all that has gathered in one system call. It has no timeouts, cancellation or limits.
type netEnd struct {
	conn    net.Conn
	wake    chan struct{}
	waiters sync.Pool

	mu      sync.Mutex
	written sync.Cond
	out     []byte
	lastID  uint32
	calls   map[uint32]chan []byte
}

func withNet() (ends [2]end, err error) {
	dialed, accepted, err := socketPair()
	if err != nil {
		return ends, err
	}
	for i, conn := range []net.Conn{dialed, accepted} {
		e := &netEnd{conn: conn, wake: make(chan struct{}, 1), calls: map[uint32]chan []byte{}}
		e.written.L = &e.mu
		e.waiters.New = func() any { return make(chan []byte, 1) }
		go func() { log.Fatal(e.read()) }()
		go func() { log.Fatal(e.write()) }()
		ends[i] = e
	}
	return ends, nil
}

// put needs the lock.
func (e *netEnd) put(kind byte, id uint32, body []byte) {
	if len(e.out) == 0 {
		e.wake <- struct{}{}
	}
	e.out = binary.BigEndian.AppendUint32(e.out, uint32(len(body)))
	e.out = append(binary.BigEndian.AppendUint32(append(e.out, kind), id), body...)
}

func (e *netEnd) write() error {
	for batch := []byte(nil); ; {
		<-e.wake
		runtime.Gosched() // The goroutines that can run now add their messages first.
		e.mu.Lock()
		batch, e.out = e.out, batch[:0]
		e.mu.Unlock()
		e.written.Signal()
		if _, err := e.conn.Write(batch); err != nil {
			return err
		}
	}
}

func (e *netEnd) read() error {
	in := bufio.NewReaderSize(e.conn, 256<<10)
	for header := make([]byte, headerSize); ; {
		if _, err := io.ReadFull(in, header); err != nil {
			return err
		}
		size, kind, id := int(binary.BigEndian.Uint32(header)), header[4], binary.BigEndian.Uint32(header[5:])
		if kind == kindPiece {
			_, _ = in.Discard(size) // The next read finds a failure.
			continue
		}
		body := make([]byte, size)
		if _, err := io.ReadFull(in, body); err != nil {
			return err
		}
		if kind == kindCall {
			go e.reply(id, body)
			continue
		}
		e.mu.Lock()
		waiter := e.calls[id]
		delete(e.calls, id)
		e.mu.Unlock()
		waiter <- body
	}
}

func (e *netEnd) reply(id uint32, body []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.put(kindReply, id, body)
}

func (e *netEnd) call(request []byte) ([]byte, error) {
	waiter := e.waiters.Get().(chan []byte)
	defer e.waiters.Put(waiter)
	e.mu.Lock()
	e.lastID++
	e.calls[e.lastID] = waiter
	e.put(kindCall, e.lastID, request)
	e.mu.Unlock()
	return <-waiter, nil
}

func (e *netEnd) transfer(piece []byte, times int) error {
	for range times {
		e.mu.Lock()
		for len(e.out) >= len(piece) {
			e.written.Wait()
		}
		e.put(kindPiece, 0, piece)
		e.mu.Unlock()
	}
	_, err := e.call(nil)
	return err
}
