# Only Go and make are needed, except where a target says otherwise.
MODULES := . bench interop metrics
GOLANGCI_LINT := bin/golangci-lint-v2.15.0
ACTIONLINT := bin/actionlint-v1.7.7
ADDR ?= :9000
FUZZTIME ?= 2m
SOAKTIME ?= 10m

.DEFAULT_GOAL := help
.PHONY: help run test test-race test-long test-interop test-wine test-arm64 lint cross fuzz soak bench bench-docs bench-wrk bench-tcpkali

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: ## Run the echo server on ADDR (:9000)
	go run ./examples/echo -addr $(ADDR)

test: ## Run the tests
	go test -timeout 10m ./...
	go test -timeout 5m -tags faults ./internal/tests/stress ./datagram
	go -C metrics test ./...

test-race: ## Run them under the race detector (needs a C compiler)
	go test -timeout 15m -race -tags faults ./...
	go -C metrics test -race ./...

test-long: ## Run the model tests long, under the race detector, at several GOMAXPROCS
	go test -race -timeout 1h -cpu 1,2,8 -run Model ./pool ./internal/tests/stress -rapid.checks 500 -rapid.seed 0

test-interop: ## Test against real clients and proxies (CONTRIBUTING.md lists them)
	go -C interop test ./...
	go -C bench test ./...

test-wine: ## Run the tests as Windows programs (needs wine and gcc-mingw-w64)
	GOOS=windows RAPID_CHECKS=15 .ci/wine/run go test -timeout 10m -tags wine -exec wine ./...

test-arm64: ## Run the core's tests for linux/arm64 (needs qemu-user)
	GOARCH=arm64 go test -timeout 10m -tags qemu -exec qemu-aarch64 ./internal/epoll ./internal/socket ./internal/selector ./selector ./endpoint ./reactor ./datagram

lint: $(GOLANGCI_LINT) $(ACTIONLINT) ## Run go vet and golangci-lint over every module, tests included, and actionlint
	$(ACTIONLINT)
	for module in $(MODULES); do (cd $$module && go vet ./... && $(CURDIR)/$(GOLANGCI_LINT) run) || exit; done
	go vet -tags faults ./...
	$(GOLANGCI_LINT) run --build-tags faults

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(@:bin/golangci-lint-%=%)
	mv bin/golangci-lint $@

$(ACTIONLINT):
	GOBIN=$(CURDIR)/bin go install github.com/rhysd/actionlint/cmd/actionlint@$(@:bin/actionlint-%=%)
	mv bin/actionlint $@

cross: ## Type-check for the other architectures and systems
	for arch in arm64 386 arm; do GOARCH=$$arch go vet ./... && GOARCH=$$arch go build ./... || exit; done
	for os in darwin freebsd windows; do GOOS=$$os go vet ./... && GOOS=$$os go -C metrics build ./... || exit; done
	for os in openbsd netbsd; do GOOS=$$os go build ./... || exit; done

fuzz: ## Run each fuzz target for FUZZTIME (2m)
	for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) $$package || exit; \
		done; \
	done

soak: ## Put a real server under mixed, byte-checked traffic for SOAKTIME (10m)
	go run ./internal/tests/soak -time $(SOAKTIME) $(ARGS)

bench: ## Compare wharf with its peers (ARGS=-help for the options)
	go -C bench run . $(ARGS)

bench-docs: ## Measure every scenario, save the figures, and redraw the docs' tables
	go -C bench run . -json results.json $(ARGS) ../docs/performance.md ../README.md

bench-wrk: ## Run wrk against the HTTP example and its peers
	go -C bench run . -run wrk $(ARGS)

bench-tcpkali: ## Run tcpkali against the echo example and its peers
	go -C bench run . -run tcpkali $(ARGS)
