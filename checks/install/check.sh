# The browser that renders the HTML report of `tercet check`.
# shellcheck shell=bash

use_debian /usr/bin/chromium chromium fonts-dejavu-core
