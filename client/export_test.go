package client

import "github.com/wharf/wharf/reactor"

// NewWithDial is New for connections that a test makes, such as those in memory.
func NewWithDial(r *reactor.Reactor, dial dialFunc, cfg Config) (*Client, error) {
	set, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	return set.keepUp(r, dial).Client, nil
}
