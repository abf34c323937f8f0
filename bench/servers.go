package main

import (
	"fmt"
	"slices"
	"strconv"
)

// A role says what a server's figures are compared with.
type role string

const (
	subject  role = "wharf"
	baseline role = "baseline" // wharf as another checkout has it
	peer     role = "peer"     // another server
	limit    role = "floor"    // the least that an epoll server can do
)

// server is one contender. In its arguments {addr}, {port}, {to} and {dir} stand for its address,
// its port, a proxy's backend and the folder of fixtures. So they do in its config.
type server struct {
	name    string
	role    role
	blocks  bool   // its handlers may block
	pkg     string // a Go program's folder, from the repository's root; or
	program string // an installed program
	args    []string
	config  string // written to {dir}/config before it starts
	library string // the checkout that pkg is built against, if not this one

	noBaseline bool // it uses what older checkouts lack, so -against leaves it out
}

func (s server) as(name string, args ...string) server {
	s.name, s.args = name, slices.Concat(s.args, args)
	return s
}

func (s server) blocking() server { s.blocks = true; return s }

func (s server) recent() server {
	s.noBaseline = true
	return s
}

func ours(pkg string) server {
	return server{name: "wharf", role: subject, blocks: true, pkg: pkg, args: []string{"-addr", "{addr}"}}
}

func theirs(name string) server {
	return server{name: name, role: peer, pkg: "bench/servers/" + name, args: []string{"-addr", "{addr}"}}
}

// with gives args to each Go server.
func with(servers []server, args ...string) []server {
	servers = slices.Clone(servers)
	for i, s := range servers {
		if s.pkg != "" {
			servers[i] = s.as(s.name, args...)
		}
	}
	return servers
}

// contenders returns the servers that the flags pick from a scenario's, and those that they add.
// Only the first, which is wharf as it comes, gets a baseline.
func (o options) contenders(listed []server) (servers []server) {
	for i, sv := range listed {
		if !o.servers.MatchString(sv.name) || sv.role == limit && o.floor == "" {
			continue
		}
		servers = append(servers, sv)
		if i == 0 && o.against != "" && !sv.noBaseline {
			other := sv.as(sv.name + otherSuffix)
			other.role, other.library = baseline, o.against
			servers = append(servers, other)
		}
		// Of the examples, only echo has a twin that takes -sets: the suite's own server, with no codec.
		if sv.pkg == wharf.pkg || sv.pkg == wharfEcho.pkg && sv.name == wharfEcho.name {
			sv.pkg = wharf.pkg
			for _, n := range o.sets {
				servers = append(servers, sv.as(fmt.Sprint(sv.name, "-sets-", n), "-sets", strconv.Itoa(n)))
			}
		}
	}
	return servers
}

// otherSuffix ends the name of a baseline.
const otherSuffix = "@other"

// certificate is the arguments that make a server speak TLS.
var certificate = []string{"-tls-cert", "{dir}/tls.pem", "-tls-key", "{dir}/tls.pem"}

func list(servers ...server) []server { return servers }

var (
	wharf       = ours("bench/servers/wharf")
	wharfLeader = wharf.as("wharf-leader", "-variant", "leader")
	wharfEcho   = ours("examples/echo")
	wharfHTTP   = ours("examples/httpserver")

	netGo    = theirs("net").blocking()
	netPool  = netGo.as("net-pool", "-variant", "pool")
	gnet     = theirs("gnet")
	gnetAnts = gnet.as("gnet-ants", "-variant", "ants").blocking()
	nbio     = theirs("nbio")
	netpoll  = theirs("netpoll").blocking()
	netHTTP  = theirs("http").as("net/http").blocking()
	fasthttp = netHTTP.as("fasthttp", "-variant", "fasthttp")
	gws      = theirs("gws").blocking()

	floor = server{name: "floor", role: limit, args: []string{"{addr}"}} // its program comes from -floor
	redis = server{name: "redis-server", program: "redis-server",
		args: []string{"--bind", "127.0.0.1", "--port", "{port}", "--save", "", "--dir", "{dir}"}}
	natsServer = server{name: "nats-server", role: peer, blocks: true, program: "nats-server", args: []string{"-a", "127.0.0.1", "-p", "{port}"}}
	twemproxy  = server{name: "twemproxy (C)", role: peer, blocks: true, program: "nutcracker",
		args:   []string{"-c", "{dir}/config", "--stats-addr", "127.0.0.2", "--stats-port", "{port}"},
		config: "pool:\n  listen: {addr}\n  redis: true\n  preconnect: true\n  servers:\n    - {to}:1\n"}
)
