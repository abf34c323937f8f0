package main

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"sync"

	"github.com/wharf/wharf/examples/resp"
)

// largeValue is the size from which a value is sent from where it lies.
const largeValue = 8 << 10

// store holds the data. Values are behind pointers so that one can be replaced
// without making a string of its key. Small ones never leave the lock, so that
// their storage can be reused, and large ones never change.
type store struct {
	mu     sync.Mutex
	values map[string]*[]byte
}

func newStore() *store { return &store{values: map[string]*[]byte{}} }

// appendValue appends the reply to GET, unless it returns a large value instead.
func (s *store) appendValue(reply, key []byte) (_, large []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch value := s.values[string(key)]; {
	case value == nil:
		return append(reply, "$-1\r\n"...), nil
	case len(*value) >= largeValue:
		return reply, *value
	default:
		return resp.AppendBulk(reply, *value), nil
	}
}

func (s *store) set(key, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLocked(key, value)
}

func (s *store) setLocked(key, value []byte) {
	// A small value must not pin the storage of a large one.
	if old := s.values[string(key)]; old != nil && len(*old) < largeValue && cap(*old) <= 2*len(value)+64 {
		*old = append((*old)[:0], value...)
		return
	}
	s.values[string(key)] = new(bytes.Clone(value))
}

// del removes count keys at once, and returns how many of them existed.
func (s *store) del(count int, key func(int) []byte) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.values)
	for i := range count {
		delete(s.values, string(key(i)))
	}
	return before - len(s.values)
}

func (s *store) incr(key []byte) (n int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var digits [20]byte
	if value := s.values[string(key)]; value != nil {
		n, err = strconv.ParseInt(string(*value), 10, 64)
		// As in Redis, "+1" and "01" are text, not numbers.
		if err != nil || !bytes.Equal(*value, strconv.AppendInt(digits[:0], n, 10)) {
			return 0, errors.New("value is not an integer or out of range")
		}
	}
	if n == math.MaxInt64 {
		return 0, errors.New("increment or decrement would overflow")
	}
	s.setLocked(key, strconv.AppendInt(digits[:0], n+1, 10))
	return n + 1, nil
}
