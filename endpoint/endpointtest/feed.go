package endpointtest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"runtime/debug"

	"github.com/wharf/wharf/endpoint"
)

const (
	exhaustiveUpTo = 10  // an input of n bytes has 2^(n-1) splits
	singleCuts     = 256 // keeps the work linear in the input's size
	randomSplits   = 16
	alwaysMoveUpTo = 1024 // moving a larger buffer for each byte would be quadratic
)

// splits yields ways to cut an input of n bytes, each as ascending offsets.
func splits(n int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		cutWhere := func(cut func(at int) bool) bool {
			var cuts []int
			for at := 1; at < n; at++ {
				if cut(at) {
					cuts = append(cuts, at)
				}
			}
			return yield(cuts)
		}
		if n <= exhaustiveUpTo {
			for mask := 0; mask < 1<<max(n-1, 0); mask++ {
				if !cutWhere(func(at int) bool { return mask>>(at-1)&1 == 1 }) {
					return
				}
			}
			return
		}
		random := rand.New(rand.NewPCG(uint64(n), 0))
		for i := 1; i < min(n, singleCuts+1); i++ {
			at := i
			if n > singleCuts && i > singleCuts/4 { // headers are at the front, terminators at the back
				at = n - (i - singleCuts/4)
				if i > singleCuts/2 {
					at = 1 + random.IntN(n-1)
				}
			}
			if !yield([]int{at}) {
				return
			}
		}
		for _, size := range []int{1, 2, 3, 5, 8, n} {
			if !cutWhere(func(at int) bool { return at%size == 0 }) {
				return
			}
		}
		for i := range randomSplits {
			if !cutWhere(func(int) bool { return random.IntN(2<<(i/2)) == 0 }) {
				return
			}
		}
	}
}

// feed decodes input, cut at the given offsets. With earlyEOF the codec learns
// of the end together with the last piece. A fault is a broken contract, as
// opposed to the outcome's error, which is the codec's verdict on the input.
func feed(codec endpoint.Codec, input string, cuts []int, earlyEOF bool) (got outcome, fault error) {
	defer func() {
		if v := recover(); v != nil {
			fault = fmt.Errorf("the codec panicked: %v\n%s", v, debug.Stack())
		}
	}()
	f := feeder{codec: codec}
	start := 0
	for _, end := range cuts {
		f.offer(input[start:end], false)
		start = end
	}
	if !earlyEOF {
		f.offer(input[start:], false)
		start = len(input)
	}
	f.offer(input[start:], true)
	if !f.ended() && len(f.buf) > 0 {
		f.err = fmt.Errorf("%w: %w", endpoint.ErrTruncated, io.ErrUnexpectedEOF)
	}
	return f.outcome, f.fault
}

// feeder plays the Conn's part towards a codec.
type feeder struct {
	outcome
	fault   error
	codec   endpoint.Codec
	buf     []byte
	scanned int
	final   bool
}

func (f *feeder) ended() bool { return f.err != nil || f.fault != nil || f.final }

func (f *feeder) offer(piece string, eof bool) {
	if f.ended() {
		return
	}
	if old := f.buf; len(old) <= alwaysMoveUpTo {
		f.buf = append(make([]byte, 0, len(old)+len(piece)), old...)
		spoil(old)
	}
	f.buf = append(f.buf, piece...)
	for more := true; more && len(f.buf) > 0; {
		more = f.decode(eof)
	}
}

// decode calls the codec once, and reports whether it consumed anything.
func (f *feeder) decode(eof bool) bool {
	size := len(f.buf)
	msg, n, err := f.codec.Decode(f.buf[:size:size], f.scanned, eof)
	switch {
	case msg != nil && errors.Is(err, bufio.ErrFinalToken):
		f.msgs, f.buf, f.final = append(f.msgs, string(msg)), nil, true
	case err != nil:
		f.err = err
	case n < 0 || n > size:
		f.fault = fmt.Errorf("the codec consumed %d of %d bytes", n, size)
	case n == 0 && len(msg) > 0:
		f.fault = fmt.Errorf("the codec returned the message %.40q but consumed nothing", msg)
	case n == 0:
		f.scanned = size
		if limited, ok := f.codec.(interface{ MaxFrame() int }); ok && size > limited.MaxFrame() {
			f.fault = fmt.Errorf("the codec wants more than %d bytes, but its MaxFrame is %d", size, limited.MaxFrame())
		}
	default:
		if msg != nil {
			f.msgs = append(f.msgs, string(msg))
		}
		spoil(f.buf[:n])
		f.buf, f.scanned = f.buf[n:], 0
		return true
	}
	return false
}

// spoil overwrites bytes that a Conn would have reused, which exposes a codec that kept them.
func spoil(stale []byte) {
	for i := range stale {
		stale[i] = 0xDB
	}
}
