#!/bin/sh
# Makes the database and its user at the first start, and runs the server.
set -eu

mkdir -p /run/mysqld
[ -d /var/lib/mysql/mysql ] || mariadb-install-db --skip-test-db
umask 077
cat >/run/mysqld/init.sql <<SQL
CREATE DATABASE IF NOT EXISTS shop;
CREATE TABLE IF NOT EXISTS shop.orders (id SERIAL, item TEXT);
CREATE OR REPLACE USER shop IDENTIFIED BY '$MARIADB_PASSWORD';
GRANT ALL ON shop.* TO shop;
SQL
exec mariadbd --init-file=/run/mysqld/init.sql
