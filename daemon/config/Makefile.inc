daemon_usnicd_CPPFLAGS += $(INIH_CFLAGS)
daemon_usnicd_LDADD += $(INIH_LIBS)
daemon_usnicd_SOURCES += \
	daemon/config/apply.c \
	daemon/config/file.c \
	daemon/config/file.h \
	daemon/config/load.c \
	daemon/config/value.c \
	daemon/config/value.h

exampleconfigdir = $(pkgdatadir)
dist_exampleconfig_DATA = daemon/config/usnicd.conf

# The operator's file is never overwritten, and is removed only if it is still the example.
install-data-local: install-config
install-config:
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)/usnic/conf.d'
	file='$(DESTDIR)$(sysconfdir)/usnic/usnicd.conf'; test -e "$$file" || test -L "$$file" || \
		$(INSTALL_DATA) $(srcdir)/daemon/config/usnicd.conf "$$file"

uninstall-local: uninstall-config
uninstall-config:
	file='$(DESTDIR)$(sysconfdir)/usnic/usnicd.conf'; \
		if cmp -s $(srcdir)/daemon/config/usnicd.conf "$$file"; then rm -f "$$file"; fi

.PHONY: install-config uninstall-config
