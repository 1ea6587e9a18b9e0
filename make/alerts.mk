# The Prometheus rules in deploy/. Without a promtool on PATH or in PROMTOOL, Debian's is unpacked under .cache.
DEBIAN_PROMTOOL := $(CURDIR)/.cache/promtool/promtool
PROMTOOL ?= $(or $(shell command -v promtool),$(DEBIAN_PROMTOOL))

.PHONY: test-alerts

test-alerts: .venv/installed-dev $(PROMTOOL)
	$(PROMTOOL) check rules --lint-fatal deploy/alerts.yaml
	$(PROMTOOL) test rules deploy/alerts.test.yaml
	PROMTOOL=$(PROMTOOL) $(BIN)/pytest -q tests/telemetry/alert_rules.py $(ARGS)

# Installing the package would start a Prometheus server. Newer releases of Debian have promtool in a package of its own.
$(DEBIAN_PROMTOOL):
	@command -v apt-get >/dev/null || { echo "Put promtool on PATH, or set PROMTOOL to its path." >&2; exit 1; }
	rm -rf $(@D)
	mkdir -p $(@D)
	cd $(@D) && download() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } \
	  && { download || { apt-get update -qq && download; }; }
	dpkg-deb --fsys-tarfile $(@D)/*.deb | tar -xO ./usr/bin/promtool >$@.part
	rm $(@D)/*.deb
	chmod +x $@.part
	mv $@.part $@
