package selector

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/wharf/wharf/internal/epoll"
)

// poller is where a loop gets its events, and where it sleeps. Package epoll documents the methods.
type poller interface {
	Add(fd int, t epoll.Token) error
	Delete(fd int) error
	Poll(events []epoll.Event) int
	Wait(poll func(uintptr) bool) (expired bool)
	SetDeadline(t time.Time)
	Wake()
	Close() error
}

// watcher is where a loop's standby sleeps. There is none without epoll.
type watcher interface {
	Arm(on bool)
	Wait() (open bool)
	SetDeadline(t time.Time)
	WakeRuntimeMonitor()
	Close() error
}

var errNoEpoll = fmt.Errorf("selector: watching a descriptor needs epoll: %w", errors.ErrUnsupported)

// portablePoller has no events. It sleeps on a channel and a timer, which also lets a
// loop run inside testing/synctest.
type portablePoller struct {
	woken chan struct{}
	timer *time.Timer
}

func newPortablePoller() *portablePoller {
	p := &portablePoller{woken: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)}
	p.timer.Stop()
	return p
}

func (*portablePoller) Add(int, epoll.Token) error { return errNoEpoll }
func (*portablePoller) Delete(int) error           { return errNoEpoll }
func (*portablePoller) Poll([]epoll.Event) int     { return 0 }

func (p *portablePoller) Wait(poll func(uintptr) bool) (expired bool) {
	for !poll(0) {
		select {
		case <-p.timer.C:
			return true
		case <-p.woken:
			runtime.Gosched() // The goroutines that are runnable may have changes to add.
		}
	}
	return false
}

func (p *portablePoller) SetDeadline(t time.Time) {
	if t.IsZero() {
		p.timer.Stop()
	} else {
		p.timer.Reset(time.Until(t))
	}
}

func (p *portablePoller) Wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

func (p *portablePoller) Close() error {
	p.timer.Stop()
	return nil
}
