package transport

import (
	"os"
	"syscall"
)

// Error is a failure of the transport. Methods return it as a pointer, which is nil for none.
type Error struct {
	Kind Kind
	Err  error
}

// Kind says what an Error means for the connection.
type Kind uint8

// The kinds.
const (
	// Reset is a peer that has reset the connection, or stopped answering. The output is
	// lost, but input that had arrived can still be read.
	Reset Kind = iota
	// Gone is Reset by a peer that may have taken all output before it left.
	Gone
	// Local is a failure on this machine.
	Local
	// BadRecord ends the input. Output can still leave.
	BadRecord
	// Truncated is BadRecord for a stream that ended inside a record.
	Truncated
	// TLSFailed ends both directions.
	TLSFailed
	// BadFrame and TruncatedFrame are BadRecord and Truncated for the frames of a Carrier.
	BadFrame
	TruncatedFrame
)

func socketError(call string, errno syscall.Errno) *Error {
	kind := Local
	switch errno {
	case 0:
		return nil
	case syscall.ECONNRESET, syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH:
		kind = Reset
	case syscall.EPIPE:
		kind = Gone
	}
	return &Error{kind, os.NewSyscallError(call, errno)}
}
