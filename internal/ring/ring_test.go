package ring

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRingKeepsItsOrderAsItWrapsAndGrows(t *testing.T) {
	var (
		ring   Ring[int]
		model  []int
		most   int
		random = rand.New(rand.NewPCG(1, 1))
	)
	for next := range 5000 {
		if len(model) == 0 || random.IntN(100) < 53 {
			ring.Push(next)
			model = append(model, next)
		} else {
			require.Equal(t, model[0], ring.Pop())
			model = model[1:]
		}
		require.Equal(t, len(model), ring.Len())
		most = max(most, len(model))
		if len(model) > 0 {
			i := random.IntN(len(model))
			require.Equal(t, model[i], *ring.At(i))
		}
		require.LessOrEqual(t, ring.Cap(), max(4, 2*most))
	}
	require.Greater(t, most, 64)
}

func TestPopLetsGoOfTheItem(t *testing.T) {
	var ring Ring[*int]
	ring.Push(new(1))
	ring.Pop()
	require.False(t, slices.ContainsFunc(ring.items, func(p *int) bool { return p != nil }))
}
