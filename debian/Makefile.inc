# `make deb` builds from the tarball, so that the package cannot depend on what that leaves out.
deb_dir = deb-build

deb: dist
	rm -rf $(deb_dir) && $(MKDIR_P) $(deb_dir) && tar -C $(deb_dir) -xf $(distdir).tar.gz
	cd $(deb_dir)/$(distdir) && unset MAKEFLAGS MAKELEVEL MFLAGS && \
		DEB_BUILD_OPTIONS="$${DEB_BUILD_OPTIONS-nocheck}" dpkg-buildpackage -b --no-sign
	mv $(deb_dir)/*.deb .
	rm -rf $(deb_dir)

.PHONY: deb

CLEANFILES += usnicd*.deb
EXTRA_DIST += \
	debian/changelog \
	debian/control \
	debian/copyright \
	debian/postinst \
	debian/prerm \
	debian/rules \
	debian/source/format
