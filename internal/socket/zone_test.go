package socket

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// invented is an interface that the system does not have, so a table that shows it has not asked again.
var invented = net.Interface{Index: 1 << 20, Name: "invented0"}

func TestZonesAreTheNamesOfInterfacesOrElseNumbers(t *testing.T) {
	links, err := net.Interfaces()
	require.NoError(t, err)
	var z zoneTable
	for _, link := range links {
		assert.Equal(t, link.Name, z.name(uint32(link.Index)))
		index, err := z.index(link.Name)
		require.NoError(t, err)
		assert.EqualValues(t, link.Index, index)
	}
	assert.Equal(t, "1048576", z.name(1<<20))
	index, err := z.index("1048576")
	require.NoError(t, err)
	assert.EqualValues(t, 1<<20, index)
	_, err = z.index(invented.Name)
	assert.ErrorContains(t, err, `zone "invented0" names no interface`)
}

func TestKnownZoneIsLookedUpOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z := zoneTable{links: []net.Interface{invented}, fetched: time.Now()}
		time.Sleep(zoneAge)
		assert.Equal(t, invented.Name, z.name(1<<20))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, "1048576", z.name(1<<20))
	})
}

func TestUnknownZoneIsLookedUpOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z := zoneTable{links: []net.Interface{invented}, fetched: time.Now()}
		time.Sleep(missingZoneAge)
		z.name(1 << 21)
		assert.Contains(t, z.links, invented)
		time.Sleep(time.Nanosecond)
		z.name(1 << 21)
		assert.NotContains(t, z.links, invented)
	})
}
