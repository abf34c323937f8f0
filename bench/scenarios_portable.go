package main

// portableScenarios measure the transport that serves a net.Conn, beside package net used directly.
func portableScenarios() []scenario {
	portable := ours("bench/servers/portable")
	portable.noBaseline = true
	servers := list(portable, netGo)
	const target = "0.6 of net's rate"
	return []scenario{
		{name: "portable/256", title: "echo without epoll, 256 connections", about: "256 connections × 512 B",
			servers: servers, drive: pingPong(256, echo(512)), target: target},
		{name: "portable/1", title: "one connection's round trip without epoll", about: "one connection × 512 B",
			servers: servers, drive: pingPong(1, echo(512)), target: target},
		{name: "portable/unpinned", title: "echo without epoll, unpinned", about: "64 connections × 5,000 B, server and load sharing all cores",
			servers: servers, drive: pingPong(64, echo(5000)), unpinned: true, target: target},
		{name: "portable/1MiB", title: "echo of 1 MiB without epoll", about: "16 connections × 1 MiB",
			servers: servers, drive: pingPong(16, echo(1<<20).InMiB()), unit: "MiB", target: target},
		{name: "portable/idle", title: "10,000 idle connections without epoll", about: "10,000 idle connections",
			servers: servers, drive: idle(10000, echo(512)), judged: []string{perConn}, target: "under twice net's memory"},
		{name: "portable/udp", title: "UDP echo without epoll", about: "64 sockets × 512 B datagrams", network: "udp",
			servers: with(servers, "-network", "udp"), drive: pingPong(64, echo(512)), target: target},
	}
}
