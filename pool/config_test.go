package pool_test

import (
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/pool"
)

func TestBadConfigNamesTheField(t *testing.T) {
	for want, cfg := range map[string]pool.Config{
		"Config.Min is -1":            {Min: -1},
		"Config.Max is -3":            {Max: -3},
		"Config.Max is -1":            pool.Fixed(0),
		"Config.Min (5) exceeds":      {Min: 5, Max: 4},
		"Config.MinSpare is -1":       {MinSpare: -1},
		"Config.MaxSpare is -1":       {MaxSpare: -1},
		"Config.MinSpare (3) exceeds": {MinSpare: 3, MaxSpare: 2},
		"Config.ShrinkStep is -1":     {ShrinkStep: -1},
		"Config.QueueLimit is -1":     {QueueLimit: -1},
		"Config.Shards is -1":         {Shards: -1},
		"Config.Shards is 1000000":    {Shards: 1e6},
		"Config.Overload is 7":        {Overload: 7},
	} {
		p, err := pool.New(cfg)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, p)
	}
}

func TestWorkersAtTheStart(t *testing.T) {
	for name, c := range map[string]struct {
		cfg          pool.Config
		workers, max int
	}{
		"zero":      {pool.Config{}, 8, 16384},
		"small Max": {pool.Config{Max: 3}, 3, 3},
		"no Min":    {pool.Config{Min: pool.None}, 0, 16384},
		"Jetty":     {pool.Jetty(), 8, 200},
		"Tomcat":    {pool.Tomcat(), 5, 200},
		"Fixed":     {pool.Fixed(20), 20, 20},
		"Cached":    {pool.Cached(), 0, math.MaxInt},
		"Single":    {pool.Single(), 1, 1},
	} {
		bubble(t, c.cfg, func(t *testing.T, p *fixture) {
			st := p.rest()
			assert.Equal(t, []int{c.workers, c.workers, c.max}, []int{st.Workers, st.Idle, st.Max}, name)
		})
	}
}

func TestSizeFollowsTheWaitRatio(t *testing.T) {
	cores := runtime.GOMAXPROCS(0)
	assert.Equal(t, cores, pool.Size(0, time.Millisecond))
	assert.Equal(t, cores, pool.Size(-time.Second, time.Millisecond))
	assert.Equal(t, cores+1, pool.Size(1, time.Hour), "rounded up")
	assert.Equal(t, cores*11, pool.Size(50*time.Millisecond, 5*time.Millisecond))
	assert.Equal(t, math.MaxInt32, pool.Size(time.Hour, 0))
}
