# The proxy, for checks/team.
# shellcheck shell=bash

use_debian /usr/sbin/nginx nginx-light
