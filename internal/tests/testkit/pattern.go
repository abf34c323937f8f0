package testkit

import (
	"encoding/binary"
	"math/rand/v2"
)

// Pattern returns n bytes that depend on the seed and never repeat, so that a
// lost, doubled or misdelivered piece shows. A shorter one is a prefix of a longer one.
func Pattern(seed uint64, n int) []byte {
	source := rand.NewPCG(seed, 0)
	b := make([]byte, 0, n+8)
	for len(b) < n {
		b = binary.LittleEndian.AppendUint64(b, source.Uint64())
	}
	return b[:n:n]
}
