/* Which daemons read the system's configuration. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "daemon/options.h"

#define SYSTEM_FILE SYSCONFDIR "/usnic/usnicd.conf"

uid_t __wrap_geteuid(void);

static uid_t user;

uid_t __wrap_geteuid(void)
{
	return user;
}

static const char *file_for(uid_t uid, const char *runtime_dir, char *option)
{
	char *words[] = { "usnicd", option, NULL };
	struct options options;

	user = uid;
	optind = 1;
	assert_int_equal(setenv("USNIC_RUNTIME_DIR", runtime_dir, true), 0);
	assert_int_equal(options_parse(option ? 2 : 1, words, &options, NULL), 0);
	return options.config_path;
}

static void the_system_daemon_reads_the_system_file(void **state)
{
	(void)state;
	assert_string_equal(file_for(0, "", NULL), SYSTEM_FILE);
	assert_string_equal(file_for(900, "/run/usnic", NULL), SYSTEM_FILE);
	assert_string_equal(file_for(0, "", "--config=other"), "other");
	assert_null(file_for(0, "/run/usnic", "--no-config"));
}

static void others_read_it_only_to_check_it(void **state)
{
	(void)state;
	assert_null(file_for(1000, "", NULL));
	assert_null(file_for(0, "/tmp/mine", NULL));
	assert_string_equal(file_for(1000, "", "--check-config"), SYSTEM_FILE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_system_daemon_reads_the_system_file),
		cmocka_unit_test(others_read_it_only_to_check_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
