# Under the prefix, where bash-completion looks both for /usr and for /usr/local.
bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = completion/usnicctl.bash completion/usnicd.bash
