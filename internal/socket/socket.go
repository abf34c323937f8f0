// Package socket makes wharf's system calls on sockets. [FD] is for Linux. On other systems
// package net does the I/O, and only the options and control messages of UDP are here.
//
// Every FD is non-blocking, so the calls skip the scheduler's
// bookkeeping for calls that may block. EINTR is retried here; other errors
// come back as a bare syscall.Errno, 0 for none, so that EAGAIN costs nothing.
package socket

import "syscall"

// FD is a socket's descriptor. Its owner must keep calls from racing with Close.
type FD int32

// MaxPieces is how many slices one Sendv takes.
const MaxPieces = 64

// Control calls f with raw's descriptor, which stays open meanwhile.
func Control(raw syscall.RawConn, f func(FD) error) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = f(FD(fd)) }); closed != nil {
		return closed
	}
	return err
}
