package host

import (
	"net/http"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/http1/internal/exchange"
)

// keepAliveSwitch returns the flag that the server's own SetKeepAlivesEnabled sets, which no method reads. Should
// net/http rename it, only that of the wrapper works, and a test says so.
func keepAliveSwitch(srv *http.Server) *atomic.Bool {
	field := reflect.ValueOf(srv).Elem().FieldByName("disableKeepAlives")
	if !field.IsValid() || field.Type() != reflect.TypeFor[atomic.Bool]() {
		return new(atomic.Bool)
	}
	return (*atomic.Bool)(field.Addr().UnsafePointer())
}

// SetKeepAlivesEnabled with false closes each connection once it is idle.
func (s *Server) SetKeepAlivesEnabled(on bool) {
	s.noKeepAlives.Store(!on)
	if !on {
		s.endKeepAlives()
	}
}

func (s *Server) endKeepAlives() {
	for _, h := range s.openConns() {
		h.tell(func(session exchange.Session) error {
			session.EndKeepAlive()
			return nil
		})
	}
}

// followKeepAlives looks at the flag until either channel is closed, since nothing else tells an idle connection of it.
func (s *Server) followKeepAlives(released, stopping <-chan struct{}) {
	ticks := time.Tick(time.Second)
	for {
		select {
		case <-released:
			return
		case <-stopping:
			return
		case <-ticks:
		}
		if s.noKeepAlives.Load() {
			s.endKeepAlives()
		}
	}
}
