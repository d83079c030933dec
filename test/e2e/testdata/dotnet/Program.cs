// Answers each connection with a thousand values from each of .NET's generators.
using System.Globalization;
using System.Net;
using System.Net.Sockets;
using System.Security.Cryptography;
using System.Text.Json;

var generators = new Dictionary<string, Func<string>>
{
    ["RandomNumberGenerator"] = () => RandomNumberGenerator.GetHexString(32),
    ["Guid"] = () => Guid.NewGuid().ToString(),
    ["Random.Shared"] = () => Random.Shared.NextInt64().ToString(CultureInfo.InvariantCulture),
};

byte[] Draw() => JsonSerializer.SerializeToUtf8Bytes(
    generators.ToDictionary(entry => entry.Key, entry => Enumerable.Range(0, 1000).Select(_ => entry.Value())));

using var listener = new TcpListener(IPAddress.Any, 9000);
listener.Start();
Draw();
Console.WriteLine("ready");
while (true)
{
    using var client = listener.AcceptSocket();
    client.Send(Draw());
}
