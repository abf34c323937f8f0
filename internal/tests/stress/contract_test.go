package stress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// judge compares what a finished session did with the Contract.
func (s *session) judge() {
	s.judgeCause()
	s.judgeOutput()
	s.judgeInput()
	for _, a := range s.actions {
		if r := &s.acted[a.id]; r.began != 0 {
			s.judgeResult(a, r)
			s.judgeDeferred(a, r)
			s.judgeSilence(a, r)
		}
	}
}

func (s *session) did(verbs ...verb) bool {
	return slices.ContainsFunc(s.actions, func(a *action) bool { return slices.Contains(verbs, a.verb) && s.acted[a.id].began != 0 })
}

func (s *session) injected() bool { return s.fatal != 0 && errors.Is(s.cause, s.fatal) }

// disrupted reports whether the scenario itself did something that may lose output.
func (s *session) disrupted() bool {
	return s.resets() || s.stop == "Close" || s.did(abort) || s.patience > 0 && s.cause != nil && s.cutOff()
}

// struck reports whether the failed system call hit this connection. An earlier cause may hide it.
// ETIMEDOUT says that the peer has gone, which is no cause once it has all output. judgeOutput checks that it has.
func (s *session) struck() bool {
	hidden := s.fatal != 0 && s.cause != nil || s.fatal == syscall.ETIMEDOUT
	return s.injected() || hidden && s.cutOff() && !s.disrupted()
}

func (s *session) cutOff() bool {
	return !errors.Is(s.readErr, io.EOF) || errors.Is(s.cause, endpoint.ErrUndelivered)
}

func (s *session) mayLoseOutput() bool { return s.disrupted() || s.struck() }

// mayLoseInput leaves out Shutdown, which may lose only some.
func (s *session) mayLoseInput() bool {
	return s.mayLoseOutput() || s.did(closeConn, fail, crash, exit) || s.patience > 0 && s.cause != nil
}

func (s *session) judgeCause() {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(s.cause, target) })
	}
	switch {
	case s.cause == nil:
		if s.rejected != nil || s.did(fail, crash, exit) {
			s.violated("a failure left no cause")
		}
		if s.ending == truncate && !s.mayLoseInput() && s.stop == "" {
			s.violated("a truncated frame passed for an orderly end")
		}
	case is(errPlanned) && s.did(fail),
		is(endpoint.ErrPanic) && s.did(crash, exit),
		is(endpoint.ErrAborted) && (s.did(abort) || s.stop == "Close"),
		is(endpoint.ErrTruncated) && s.ending == truncate,
		is(endpoint.ErrFrameTimeout, endpoint.ErrWriteTimeout) && s.patience > 0,
		is(os.ErrDeadlineExceeded) && is(endpoint.ErrUndelivered) && s.patience > 0 && s.did(reserve),
		is(syscall.ECONNRESET, syscall.EPIPE, io.ErrUnexpectedEOF) && s.resets(),
		s.injected():
	default:
		s.violated("nothing that happened explains the cause")
	}
}

func (s *session) judgeOutput() {
	// A peer that reads to the end gets everything, unless the cause says otherwise.
	admitted := errors.Is(s.cause, endpoint.ErrUndelivered) || errors.Is(s.cause, endpoint.ErrAborted) || s.injected()
	complete := !s.mayLoseOutput() || !admitted && !s.resets()
	if !s.mayLoseOutput() && s.cutOff() {
		s.violated("the output was cut off for no reason")
	}
	for _, a := range s.actions {
		r := &s.acted[a.id]
		if !a.writes() {
			continue
		}
		at, accepted := slices.Index(s.frames, a.id), r.ended != 0 && r.err == nil
		switch {
		case r.unsure:
		case at < 0 && accepted && complete:
			s.violated("write #%d was accepted and lost", a.id)
		case at >= 0 && !accepted && (!s.mayLoseOutput() || errors.Is(r.err, endpoint.ErrFull)):
			s.violated("write #%d was refused and arrived", a.id)
		case accepted:
			ahead := s.frames
			if at >= 0 {
				ahead = ahead[:at]
			}
			if i := slices.IndexFunc(ahead, func(id int) bool { return r.ended < s.acted[id].began }); i >= 0 {
				s.violated("write #%d overtook #%d, which had returned", ahead[i], a.id)
			}
		}
	}
}

func (s *session) judgeInput() {
	// A Unix peer's reset is a FIN, unless it has unread input.
	if s.eofs > 0 && s.ending == reset && s.Transport != testkit.Unix && testkit.ShowsResets {
		s.violated("a reset passed for a clean end of the stream")
	}
	if s.eofs > 0 && s.delivered < len(s.messages) && !s.resets() {
		s.violated("OnEOF came before message %d", s.delivered)
	}
	if s.shutdowns > 0 && s.stop == "" {
		s.violated("OnShutdown came without a Shutdown")
	}
	if s.mayLoseInput() {
		return
	}
	due := len(s.messages)
	for s.stop != "" && due > 0 && (s.handled[due-1].arrived == 0 || s.handled[due-1].arrived > s.stopBegan) {
		due--
	}
	if s.delivered < due {
		s.violated("%d messages were delivered, and %d were due", s.delivered, due)
	}
	if s.hooks && s.eofs == 0 && s.stop == "" && s.ending != truncate {
		s.violated("OnEOF never came")
	}
}

// closedBy returns by when one of the verbs had surely taken effect.
func (s *session) closedBy(verbs ...verb) time.Duration {
	first := s.closedAt
	for _, a := range s.actions {
		if ended := s.acted[a.id].ended; ended != 0 && slices.Contains(verbs, a.verb) {
			first = min(first, ended)
		}
	}
	return first
}

func (s *session) judgeResult(a *action, r *record) {
	closed := s.closedBy(closeConn, abort)
	if a.writes() {
		closed = s.closedBy(closeConn, abort, closeWrite)
	} else if a.verb != do && a.verb != spawn {
		return
	}
	undisturbed := s.ending == settle && s.stop == "" && !s.mayLoseInput() && !s.did(closeWrite)
	switch {
	case errors.Is(r.err, endpoint.ErrFull) && a.verb == trySend && r.began <= closed, r.unsure && r.err == nil:
	case r.err == nil && r.began > closed:
		s.violated("#%d succeeded on a closed connection", a.id)
	case r.err != nil && !errors.Is(r.err, net.ErrClosed):
		s.violated("#%d failed with the wrong error", a.id)
	case r.err != nil && undisturbed && s.eofs == 0:
		s.violated("#%d failed on an open connection", a.id)
	}
}

func (s *session) judgeDeferred(a *action, r *record) {
	switch {
	case a.place != outside && r.ended > s.closedAt, r.ran > s.closedAt:
		s.violated("OnClose did not wait for #%d", a.id)
	case r.ran != 0 && (r.err != nil || r.stopped):
		s.violated("#%d ran although it was refused or stopped", a.id)
	case r.ran == 0 && r.err == nil && a.verb == spawn:
		s.violated("#%d was accepted and never ran", a.id)
	case r.ran != 0 && a.verb != do && a.verb != spawn && r.ran < r.began+a.delay:
		s.violated("timer #%d fired early", a.id)
	}
	if a.verb != do || r.err != nil {
		return
	}
	for _, b := range s.actions {
		if later := &s.acted[b.id]; b.verb == do && later.ran != 0 && r.ended < later.began && (r.ran == 0 || r.ran > later.ran) {
			s.violated("Do #%d overtook #%d", b.id, a.id)
		}
	}
}

// judgeSilence counts what was delivered during a pause, or after closing. A call
// from beside the turn may cross one callback that was just beginning.
func (s *session) judgeSilence(a *action, r *record) {
	until := s.closedAt
	var starts []time.Duration
	for i := range s.handled {
		starts = append(starts, s.handled[i].began)
	}
	for _, b := range s.actions {
		if other := &s.acted[b.id]; a.verb == pause && other.resumed >= r.began {
			until = min(until, other.resuming)
		} else if a.verb != pause && b.verb != spawn {
			starts = append(starts, other.ran)
		}
	}
	crossed := len(slices.DeleteFunc(starts, func(at time.Duration) bool { return at <= r.ended || at >= until }))
	if (a.verb == pause || a.verb == closeConn || a.verb == abort) && (crossed > 1 || crossed == 1 && a.place.inTurn()) {
		s.violated("%d callback(s) began after #%d had returned", crossed, a.id)
	}
}

// story tells what was planned and what happened.
func (s *session) story() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n%v, %d set(s), %d worker(s), output limit %d, Go limit %d, stop %q at %v\n",
		strings.Join(s.violations, "\n"), s.Case, s.sets, s.workers, s.outputLimit, s.goLimit, s.stop, s.stopBegan)
	fmt.Fprintf(&b, "middleware %v, hooks %v, patience %v; the peer's plan: %s\n", s.middleware, s.hooks, s.patience, s.ending)
	fmt.Fprintf(&b, "closed at %v with cause %v, after %d OnEOF and %d OnShutdown\nthe peer got %v, then %v\n",
		s.closedAt, s.cause, s.eofs, s.shutdowns, s.frames, s.readErr)
	var tell func(indent string, actions []*action)
	tell = func(indent string, actions []*action) {
		for _, a := range actions {
			if r := &s.acted[a.id]; r.began != 0 {
				fmt.Fprintf(&b, "%s#%d %s in %s (%d B, %v) from %v to %v, ran at %v: %v\n",
					indent, a.id, a.verb, a.place, a.size, a.delay, r.began, r.ended, r.ran, r.err)
				tell(indent+"  ", a.then)
			}
		}
	}
	tell("  ", slices.Concat(s.open, s.eof, s.shutdown, slices.Concat(s.actors...)))
	for _, m := range s.messages {
		fmt.Fprintf(&b, "  message %d (%d B) arrived by %v, delivered at %v\n", m.id, m.size, s.handled[m.id].arrived, s.handled[m.id].began)
		tell("    ", m.actions)
	}
	return b.String()
}
