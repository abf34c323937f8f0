package endpoint

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
)

// Errors of calls, and causes of closing. Find them with [errors.Is]. After a
// connection has begun to close, its methods return errors that match [net.ErrClosed].
var (
	// ErrFull is a refusal by TrySend, TryWrite or Do. The connection stays open.
	ErrFull = errors.New("endpoint: the queue is full")
	// ErrTruncated is a frame that the end of the stream cut off.
	ErrTruncated = errors.New("endpoint: the stream ended inside a frame")
	// ErrUndelivered is part of the cause when output that was accepted did not reach the peer.
	ErrUndelivered = errors.New("endpoint: output was not delivered")
	// ErrAborted is the cause after Abort(nil).
	ErrAborted = errors.New("endpoint: aborted")
	// ErrSlowMember is the cause when a connection fell behind a Group's Limit.
	ErrSlowMember = errors.New("endpoint: too slow for its group")
	// ErrMemoryLimit is the cause when a peer stalled with memory that others were waiting for.
	ErrMemoryLimit = errors.New("endpoint: closed to stay under reactor.Config.MaxBuffered")
	// ErrDetached is the cause after Detach. The socket lives on.
	ErrDetached = errors.New("endpoint: detached")
	// ErrTLS is part of the cause when a handshake or a record failed.
	ErrTLS = errors.New("endpoint: TLS failed")
	// ErrPanic is part of the cause when a callback panicked or called runtime.Goexit.
	ErrPanic = errors.New("endpoint: panic in a callback")

	// The timeouts also match os.ErrDeadlineExceeded.

	// ErrIdleTimeout is no traffic in either direction for IdleTimeout.
	ErrIdleTimeout = fmt.Errorf("endpoint: the peer was idle: %w", os.ErrDeadlineExceeded)
	// ErrSilenceTimeout is no input for SilenceTimeout. It also matches ErrIdleTimeout.
	ErrSilenceTimeout = fmt.Errorf("%w, and sent nothing", ErrIdleTimeout)
	// ErrFrameTimeout is a gap of FrameTimeout inside a frame.
	ErrFrameTimeout = fmt.Errorf("endpoint: the peer stalled inside a frame: %w", os.ErrDeadlineExceeded)
	// ErrWriteTimeout is output that the peer left untaken for WriteTimeout.
	ErrWriteTimeout = fmt.Errorf("endpoint: the peer stopped reading: %w", os.ErrDeadlineExceeded)
)

var errNoCallback = errors.New("endpoint: Read, Peek, StartTLS, Switch and Detach work only while a callback runs")

// Reason is the kind of cause that closed a connection, as Stats counts it.
type Reason uint8

// The reasons.
const (
	ReasonOrderly  Reason = iota // Close, the peer's FIN, Shutdown or Detach
	ReasonPeerLost               // a reset or another socket error
	ReasonIdle                   // IdleTimeout or SilenceTimeout
	ReasonTimeout                // any other timeout
	ReasonBadInput               // a bad frame, message or Preamble
	ReasonTLS                    // a failed handshake or record
	ReasonHandler                // a callback's error
	ReasonPanic                  // a callback's panic
	ReasonSlow                   // too slow for a Group
	ReasonAborted                // Abort, by the user or by a Shutdown out of time
	ReasonRefused                // over a limit on connections
	ReasonMemory                 // MaxBuffered
	reasonCount
)

// String returns a name fit for a log or a metric's label.
func (r Reason) String() string {
	return nameOf(r, "orderly", "peer_lost", "idle", "timeout", "bad_input", "tls", "handler", "panic", "slow", "aborted", "refused", "memory")
}

// level keeps the log quiet about what every server sees all day, unless it cost output.
func (r Reason) level(cause error) slog.Level {
	routine := r == ReasonOrderly || r == ReasonPeerLost || r == ReasonIdle || errors.Is(cause, ErrAborted)
	if routine && !errors.Is(cause, ErrUndelivered) {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}
