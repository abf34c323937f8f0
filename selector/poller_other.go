//go:build !linux

package selector

func openPoller(bool) (poller, error) { return newPortablePoller(), nil }
