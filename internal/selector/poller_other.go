//go:build !linux

package selector

func openPoller(bool) (poller, watcher, error) { return newPortablePoller(), nil, nil }
