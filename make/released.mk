# What this build promises to users of the last release. These targets need git history, which `make test` does not.
RELEASED := 6d6697e0f37a203c40ab55e5948534088e634004
RELEASED_SOURCE := $(CURDIR)/.cache/released/$(RELEASED)

.PHONY: test-released test-released-proto test-released-store

test-released: test-released-proto test-released-store

test-released-proto: $(RELEASED_SOURCE)
	$(MAKE) -C hosts/js breaking-proto AGAINST=$</proto

test-released-store: .venv/installed-dev $(RELEASED_SOURCE)
	RELEASED_SOURCE=$(RELEASED_SOURCE) $(BIN)/pytest -q tests/stores/live_release.py $(ARGS)
	RELEASED_SOURCE=$(RELEASED_SOURCE) $(BIN)/pytest -q tests/stores/live_release.py --postgres $(ARGS)

$(RELEASED_SOURCE):
	@git cat-file -e '$(RELEASED)^{commit}' 2>/dev/null \
	  || { echo "The released commit $(RELEASED) is not here: use a clone with its full history." >&2; exit 1; }
	rm -rf $@.part
	mkdir -p $@.part
	git archive $(RELEASED) proto toolnexus_sidecar | tar -x -C $@.part
	mv $@.part $@
