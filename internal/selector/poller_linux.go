package selector

import (
	"errors"

	"github.com/wharf/wharf/internal/epoll"
)

func openPoller(portable bool) (poller, watcher, error) {
	if portable {
		return newPortablePoller(), nil, nil
	}
	p, err := epoll.Open()
	if err != nil {
		return nil, nil, err
	}
	w, err := p.Watch()
	if err != nil {
		return nil, nil, errors.Join(err, p.Close())
	}
	return p, w, nil
}
