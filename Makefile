MODULES := . examples/database
each = for module in $(or $(2),$(MODULES)); do (cd $$module && $(1)) || exit 1; done

.PHONY: quick test pairs oldest newest demo lint models soak bench jaeger

# Tests mostly wait on a server, so more of them run at once than there are cores.
# Their heaps are small, and collecting them under -race is slow. `make lint` has vetted them,
# and vetting again would analyse every dependency once more for each set of versions.
gotest = GOGC=400 go test -vet=off -p 3 -parallel 4 -timeout 30m $(TESTFLAGS)

# The faults of the longest trials, which take seconds each under -race. `make pairs` has them.
longest = ^(TestItSurvivesEveryFault$$|TestInTheGuide)/^step

# With no programs to be found, the tests that need a server skip themselves.
quick:
	CI= KUBEBUILDER_ASSETS=/none $(gotest) -short -skip '/^(step|after_)' . ./children ./dag ./ensure ./external ./observe \
		$$(go list ./internal/... | grep -v /testing/)

test:
	hack/install controlplane postgres browser
	$(gotest) -race -skip '/^after_step|$(longest)' ./...
	cd examples/database && $(gotest) -race -skip '/^after_step' ./...

# The trials of the examples and of children with two faults in one run, which under -race would take as long as all other tests.
pairs:
	$(call each,$(gotest) -run '(SurvivesEveryFault|^TestNoFault|WhateverFails)/^after_|$(longest)' $$(go list ./... | grep -E '/examples/|/children$$'))

# The oldest supported server, behind an etcd that cannot stream a list. This and the next repeat tests that
# `make test` has run under -race, and would take three times as long with it.
oldest:
	hack/install oldest
	KUBEBUILDER_ASSETS=$(CURDIR)/.cache/oldest/bin $(gotest) -skip '/^after_step' . ./children ./internal/errkit

newest:
	hack/install controlplane
	copy=$$(hack/newest) && cd "$$copy" && GOGC=400 go build ./... && \
		$(gotest) -skip '/^after_step' -tags newest . ./children ./inspect ./memcluster ./internal/... && \
		$(gotest) -run 'Envtest|Manager' ./kittest

demo:
	hack/install controlplane
	go build -o .cache/bin/ ./hack/demo ./examples/quickstart
	.cache/bin/demo .cache/bin/quickstart

# Results that another checkout left in a shared cache name its paths, and so miss their exemptions.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.cache/lint-results
lint:
	hack/install lint
	$(call each,GOGC=400 go build -o /dev/null ./... && GOGC=400 go vet ./... && $(CURDIR)/.cache/lint/bin/golangci-lint run ./...,$(MODULES) bench/flux)
	$(call each,go mod tidy -diff,$(MODULES) bench/flux)
	GOGC=400 hack/apidiff

models:
	hack/models/check

soak:
	hack/install controlplane
	go run ./hack/soak

bench:
	hack/install controlplane
	go run ./bench

jaeger:
	JAEGER=$$(go -C hack/jaeger tool -n jaeger) go test -tags jaeger -count=1 -run Jaeger -v ./examples/quickstart
