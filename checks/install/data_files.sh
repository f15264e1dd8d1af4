# LibreOffice, which writes workbooks for checks/data_files.
# shellcheck shell=bash

use_debian /usr/lib/libreoffice/program/libsclo.so libreoffice-calc-nogui
