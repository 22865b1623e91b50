# Manual pages are installed as they are written: add a line for each.
dist_man_MANS =
dist_man_MANS += docs/man/libusnic.3
dist_man_MANS += docs/man/usnic_open.3
dist_man_MANS += docs/man/usnic_close.3
dist_man_MANS += docs/man/usnic_device_name.3
dist_man_MANS += docs/man/usnic_last_error.3
dist_man_MANS += docs/man/org.usnic.Manager1.5
dist_man_MANS += docs/man/usnicctl.1
dist_man_MANS += docs/man/usnicd.8
dist_man_MANS += docs/man/usnicd.conf.5
