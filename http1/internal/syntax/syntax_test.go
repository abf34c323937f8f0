package syntax

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"
	"pgregory.net/rapid"
)

func TestSkipValueFindsTheFirstControlByte(t *testing.T) {
	edges := rapid.SampledFrom([]byte("aaaaaaaa  !~\t\x00\n\x1f\x7f\x80\x89\x9f\xa0\xff"))
	rapid.Check(t, func(t *rapid.T) {
		b, want := rapid.SliceOfN(edges, 8, 40).Draw(t, "bytes"), 0
		for want < len(b) && httpguts.ValidHeaderFieldValue(string(b[want:want+1])) {
			want++
		}
		require.Equal(t, want, SkipValue(b, 0))
	})
}
