# bash completion for usnicd(8). The words come from its help, so they are always its own.

_usnicd() {
	local program=${1/#\~/$HOME} current=$2 previous=$3 line value word words=()

	COMPREPLY=()
	# Bash makes a word of the "=" in --option=value.
	[[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
	[[ $current == = ]] && current=
	while IFS= read -r line; do
		[[ $line == "  -"* ]] || continue
		line=${line#  }
		line=${line%%  *}
		if [[ $previous == --* && $line == "$previous "* ]]; then
			value=${line#* }
			words=()
			if [[ $value == FILE ]]; then
				compopt -o default
			elif [[ $value == [[:lower:]]* ]]; then
				IFS='|' read -ra words <<<"${value%% *}"
			fi
			break
		fi
		while [[ $line =~ (--[[:lower:]-]+)(.*) ]]; do
			words+=("${BASH_REMATCH[1]}")
			line=${BASH_REMATCH[2]}
		done
	done < <("$program" --help 2>/dev/null)
	for word in "${words[@]}"; do
		[[ $word == "$current"* ]] && COMPREPLY+=("$word")
	done
	return 0
}

complete -F _usnicd usnicd
