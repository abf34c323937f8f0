//go:build !linux

package socket

import (
	"errors"
	"math"
	"net"
	"os"
	"syscall"
)

// Other systems have no epoll, so every connection there is a stream and no FD is ever
// made. These methods only let the code that branches between the two compile.

//revive:disable:exported The Linux files document them.

func (FD) Recv([]byte) (int, bool, syscall.Errno)            { return 0, false, syscall.EINVAL }
func (FD) RecvUnix([]byte) (int, bool, syscall.Errno)        { return 0, false, syscall.EINVAL }
func (FD) Sendv([][]byte) (int, syscall.Errno)               { return 0, syscall.EINVAL }
func (FD) SendFile(uintptr, int64, int) (int, syscall.Errno) { return 0, syscall.EINVAL }
func (FD) Accept(bool) (FD, Addr, syscall.Errno)             { return -1, Addr{}, syscall.EINVAL }
func (FD) CloseWrite() syscall.Errno                         { return syscall.EINVAL }
func (FD) Dup() (FD, error)                                  { return -1, errors.ErrUnsupported }
func (FD) Conn() (net.Conn, error)                           { return nil, errors.ErrUnsupported }
func (FD) Tune() error                                       { return errors.ErrUnsupported }
func (FD) File() *os.File                                    { return nil }
func (FD) LocalAddr() Addr                                   { return Addr{} }
func (FD) PeerName() string                                  { return "" }
func (FD) Readable() bool                                    { return false }
func (FD) Arrived() int                                      { return 0 }
func (FD) Close()                                            {}
func (FD) Reset()                                            {}
func LimitUnsent(uintptr, int)                               {}
func Dup(syscall.Conn) (FD, error)                           { return -1, errors.ErrUnsupported }

// Limit returns how many descriptors the process may hold. Here a failed accept says so.
func Limit() (int, error) { return math.MaxInt32, nil }

// ReleasePages leaves p's pages to the garbage collector.
func ReleasePages([]byte) {}

// MillisSinceInput is 0, because the system does not say.
func MillisSinceInput(uintptr) int { return 0 }
