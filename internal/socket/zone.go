package socket

import (
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"
)

// How old the table of interfaces may be: for an entry that it has, and for one that it lacks.
const zoneAge, missingZoneAge = time.Minute, time.Second

// zones names the zones of link-local addresses. Asking the system costs far more than
// serving a request. Interfaces belong to the process, so the table does too.
var zones zoneTable

type zoneTable struct {
	mu      sync.Mutex
	links   []net.Interface
	fetched time.Time
}

func (z *zoneTable) find(match func(*net.Interface) bool) *net.Interface {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, age := range [...]time.Duration{zoneAge, missingZoneAge} {
		if time.Since(z.fetched) > age {
			z.links, _ = net.Interfaces() // Without them, zones are numbers.
			z.fetched = time.Now()
		}
		for i := range z.links {
			if match(&z.links[i]) {
				return &z.links[i]
			}
		}
	}
	return nil
}

func (z *zoneTable) name(index uint32) string {
	if link := z.find(func(link *net.Interface) bool { return link.Index == int(index) }); link != nil {
		return link.Name
	}
	return strconv.FormatUint(uint64(index), 10)
}

func (z *zoneTable) index(name string) (uint32, error) {
	if link := z.find(func(link *net.Interface) bool { return link.Name == name }); link != nil {
		return uint32(link.Index), nil
	}
	index, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("zone %q names no interface", name)
	}
	return uint32(index), nil
}
