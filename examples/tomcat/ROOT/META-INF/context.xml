<Context>
  <Resource name="jdbc/shop" type="javax.sql.DataSource" driverClassName="org.postgresql.Driver"
            url="${DATABASE_URL}" username="postgres" password="${POSTGRES_PASSWORD}"
            initialSize="4" maxTotal="8"/>
</Context>
