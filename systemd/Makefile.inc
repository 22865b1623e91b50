# These lie under the prefix, where systemd looks when that is /usr or /usr/local (and, for user
# units, ~/.local). A distribution names its own on make's command line.
systemunitdir = $(prefix)/lib/systemd/system
userunitdir = $(datadir)/systemd/user
sysusersdir = $(prefix)/lib/sysusers.d

systemunit_DATA = systemd/usnicd.service
userunit_DATA = systemd/user/usnicd.service
dist_systemunit_DATA = systemd/usnicd.socket
dist_userunit_DATA = systemd/user/usnicd.socket
dist_sysusers_DATA = systemd/sysusers/usnicd.conf

service_units = systemd/usnicd.service systemd/user/usnicd.service

$(service_units): %: %.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(SED) 's|@sbindir[@]|$(sbindir)|' $< >$@

CLEANFILES += $(service_units)
EXTRA_DIST += systemd/usnicd.service.in systemd/user/usnicd.service.in
