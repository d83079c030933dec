package shop;

import jakarta.servlet.ServletException;
import jakarta.servlet.annotation.WebServlet;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import javax.naming.InitialContext;
import javax.naming.NamingException;
import javax.sql.DataSource;

/** Keeps visits in PostgreSQL, through Tomcat's connection pool. POST adds one, and GET counts them. */
@WebServlet(urlPatterns = {"/ready", "/visits"}, loadOnStartup = 1)
public final class Visits extends HttpServlet {
    private static final long serialVersionUID = 1;

    private transient DataSource pool;

    @Override
    public void init() throws ServletException {
        try {
            pool = InitialContext.doLookup("java:comp/env/jdbc/shop");
        } catch (NamingException e) {
            throw new ServletException(e);
        }
        update("CREATE TABLE IF NOT EXISTS visits (at timestamptz)");
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException, ServletException {
        try (Connection connection = pool.getConnection();
                Statement statement = connection.createStatement();
                ResultSet rows = statement.executeQuery("SELECT count(*) FROM visits")) {
            rows.next();
            response.getWriter().print(rows.getLong(1));
        } catch (SQLException e) {
            throw new ServletException(e);
        }
    }

    @Override
    protected void doPost(HttpServletRequest request, HttpServletResponse response) throws IOException, ServletException {
        update("INSERT INTO visits VALUES (now())");
        doGet(request, response);
    }

    private void update(String sql) throws ServletException {
        try (Connection connection = pool.getConnection();
                Statement statement = connection.createStatement()) {
            statement.executeUpdate(sql);
        } catch (SQLException e) {
            throw new ServletException(e);
        }
    }
}
