check_PROGRAMS += tests/system/holder
tests_system_holder_CPPFLAGS = $(AM_CPPFLAGS) $(LIBIBVERBS_CFLAGS)
tests_system_holder_LDADD = $(LIBIBVERBS_LIBS)
