package selector

import "github.com/wharf/wharf/internal/epoll"

func openPoller(portable bool) (poller, error) {
	if portable {
		return newPortablePoller(), nil
	}
	return epoll.Open()
}
