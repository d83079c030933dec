// Greets with a word from appsettings.json, which ASP.NET Core reloads when it changes, and signs the greeting.
using System.Security.Cryptography;
using System.Text;

var app = WebApplication.CreateBuilder(args).Build();
var key = Encoding.UTF8.GetBytes(app.Configuration["SigningKey"] ?? throw new InvalidOperationException("set SigningKey"));

app.MapGet("/ready", () => "ok");
app.MapGet("/hello/{name}", (string name, IConfiguration configuration) =>
{
    var text = $"{configuration["Greeting"]}, {name}";
    var signature = Convert.ToHexStringLower(HMACSHA256.HashData(key, Encoding.UTF8.GetBytes(text)));
    return new { text, signature };
});

app.Run();
