//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// The two namespaces have one link, to each other, and no route anywhere else.
const (
	link     = "wharf-soak"
	serverIP = "192.0.2.1"
	clientIP = "192.0.2.2"

	lossPercent = 3
	// shortPatience stands in for the server's timeouts, whose defaults take minutes to show.
	shortPatience = 2 * time.Second
)

func tool(input string, args ...string) (string, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return string(out), err
}

// runInNamespaces makes the namespaces, runs the clients in one, and removes both.
func runInNamespaces(ctx context.Context, o options) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("-netns needs root")
	}
	o.namespace = fmt.Sprint("wharf-soak-server-", os.Getpid())
	clients := fmt.Sprint("wharf-soak-clients-", os.Getpid())
	for _, name := range []string{o.namespace, clients} {
		if _, err := tool("", "ip", "netns", "add", name); err != nil {
			return err
		}
		defer func() {
			_, left := tool("", "ip", "netns", "delete", name)
			err = errors.Join(err, left)
		}()
	}
	const up = "address add %s/30 dev " + link + "\nlink set " + link + " up\n"
	pair := fmt.Sprintf("link add %s type veth peer name %[1]s netns %s\n", link, clients)
	if _, err := tool(pair+fmt.Sprintf(up, serverIP), "ip", "-netns", o.namespace, "-batch", "-"); err != nil {
		return err
	}
	if _, err := tool(fmt.Sprintf(up, clientIP), "ip", "-netns", clients, "-batch", "-"); err != nil {
		return err
	}

	cmd, err := selfCommand(clients, o.args(roleRemote))
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	return cmd.Wait()
}

// remote is the plan inside the clients' namespace.
func (s *soak) remote(ctx context.Context) error {
	// It replaces the firewall's rules, which must be nobody else's.
	if _, err := net.InterfaceByName(link); err != nil || s.namespace == "" {
		return errors.New("this is not the clients' namespace: use -netns")
	}
	if err := s.withServer(ctx, s.options, func() { s.loss(ctx) }); err != nil {
		return err
	}
	impatient := s.options
	impatient.patience = shortPatience
	return s.withServer(ctx, impatient, s.vanish)
}

// drop has both namespaces drop that share of the packets that reach them. The
// result ends it, and returns how many they were.
func (s *soak) drop(percent int) (end func() int) {
	nft := func(input string, args ...string) (out string) {
		for _, prefix := range [][]string{{"nft"}, {"ip", "netns", "exec", s.namespace, "nft"}} {
			text, err := tool(input, slices.Concat(prefix, args)...)
			s.server.observed(err)
			out += text
		}
		return out
	}
	nft(fmt.Sprintf(`table ip soak {
		chain input { type filter hook input priority 0; numgen random mod 100 <= %d counter drop; }
	}`, percent-1), "-f", "-")
	return func() (dropped int) {
		for _, counter := range strings.Split(nft("", "list", "table", "ip", "soak"), "packets ")[1:] {
			var n int
			_, err := fmt.Sscan(counter, &n)
			s.server.observed(err)
			dropped += n
		}
		nft("", "delete", "table", "ip", "soak")
		if dropped == 0 {
			s.server.observed(errors.New("the firewall dropped nothing"))
		}
		return dropped
	}
}

func (s *soak) loss(ctx context.Context) {
	end := s.drop(lossPercent)
	s.mix(ctx, max(s.time-10*time.Second, 3*time.Second))
	s.note(fmt.Sprintf("packets dropped at %d%% loss", lossPercent), float64(end()), "")
	// A client whose reset was dropped has vanished, and only a timeout finds that out.
	s.server.until(45*time.Second, func() bool { return s.server.status().Open == 0 })
	s.settle()
}

// vanish cuts the link under connections in every state. Each must end, with a cause.
func (s *soak) vanish() {
	const each = 4
	var all crowd
	for _, enter := range []func(*client) error{
		(*client).ping,
		func(c *client) error { return cmp.Or(c.ping(), c.write([]byte{0, 0})) },
		func(c *client) error { return c.write(c.next(opStream, 100).appendFrame(nil, 0)) },
		func(c *client) error { return c.send(c.next(opFetch, largestBody)) },
		func(c *client) error { return c.send(c.next(opEcho, 8<<20)) },
		func(c *client) error { return c.send(c.next(opLast, 128<<10)) },
	} {
		some := s.gather(each, s.server.Doors, bufferSizes(16<<10)...)
		some.each(enter)
		all = append(all, some...)
	}
	defer all.reset()
	s.server.untilStill()

	end := s.drop(100)
	began := time.Now()
	s.noSpin("with vanished peers")
	s.server.until(stuckAfter, func() bool { return s.server.status().Open == 0 })
	s.within("ending vanished peers, with timeouts of 2 s and keep-alive of 4 s", time.Since(began), 6*time.Second)
	closed := s.server.status().Closed
	// The handlers that were in Read return its timeout as their own error.
	blamed := closed[endpoint.ReasonPeerLost] + closed[endpoint.ReasonTimeout] + min(closed[endpoint.ReasonHandler], each)
	s.none("vanished peers not ended as lost or timed out", len(all)-int(blamed))
	s.settle()
	end()
}
